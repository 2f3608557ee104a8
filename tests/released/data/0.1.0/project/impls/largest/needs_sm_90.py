NEEDS = "sm_90"


def custom_kernel(data):
    raise NotImplementedError
