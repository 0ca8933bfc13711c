"""Markdown and HTML, read while the text arrives.

`source` tidies the text, and `segments` cuts it into short lengths. `markdown` has markdown-it parse each, with the
changes in `rules`, and gives HTML. `reader` has html.parser turn that, or a whole page, into a `draft` of words and
tags. `builder` does what the elements ask for, by `elements`, `nesting`, `lists` and `formulas`. Last, `cells` and
`ticks` put into words the blanks and pictures that bear a meaning, by `wording`.
"""
