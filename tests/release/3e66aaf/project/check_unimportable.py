raise ImportError("no kernels")
