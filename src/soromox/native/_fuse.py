def fuse(f):
    return f
