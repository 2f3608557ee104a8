NEEDS = "sm_80+"


def custom_kernel(data):
    raise NotImplementedError
