"""Each function `draw_*` draws one kind of case: a builder's name, and its arguments.

A choice that is listed more than once is drawn that much more often.
"""
