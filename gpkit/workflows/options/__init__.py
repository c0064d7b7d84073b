"""Every option, declared once for the command line, config files and Python.

A class's docstring is the heading of its options in --help. Nothing heavy is imported here.
"""
