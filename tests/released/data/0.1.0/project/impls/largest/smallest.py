def custom_kernel(data):
    (x,) = data
    return x.sort().values[:4]
