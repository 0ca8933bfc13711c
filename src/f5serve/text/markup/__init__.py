"""Markdown and HTML, read while the text arrives. It passes through `scanner`, `blocks` and `inline`, in that order.

The parsers need whole input and take any stray mark for markup. So each stage finds where a piece of markup ends, by
rules that do not depend on how the text is divided, and hands only that piece to a parser.
"""
