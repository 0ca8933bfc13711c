"""Markdown and HTML, read while the text arrives.

`source` tidies the text, and `segments` cuts it into short lengths. `markdown` has markdown-it parse each, with the
changes in `rules`, and gives HTML. `reader` has html.parser turn that, or a whole page, into words and tags.
"""
