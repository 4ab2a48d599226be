"""Code for the steward, a second kernel that does our errands while the user's is busy.

It is sent as source text, with the few modules of ours that it imports, and suits Python 3.9.
"""
