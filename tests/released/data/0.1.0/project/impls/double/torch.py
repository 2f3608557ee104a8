def custom_kernel(data):
    x, out = data
    return out.copy_(x + x)
