def report(*a):
    return "<!doctype html><title>r</title>"
