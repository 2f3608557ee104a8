NEEDS = "nvcc"


def custom_kernel(data):
    raise NotImplementedError
