"""One HTML file that holds an estimate with everything needed to judge and cite it."""
