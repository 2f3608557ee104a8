NEEDS = "gpu"


def custom_kernel(data):
    raise NotImplementedError
