"""The command line: one module for each stage of the work.

Help must not wait for NumPy or pandas. So a command reaches the library through `cd`, which loads a name on
first use, or imports what it needs when it runs; shared choices and defaults are in `calldensity.choices`.
"""
