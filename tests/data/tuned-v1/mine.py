import time

CONFIGS = [{"us": 300}, {"us": 100}]


def custom_kernel(data, us):
    time.sleep(us / 1e6)
    return data[0].sum()
