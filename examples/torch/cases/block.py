import torch


def setup(params, rng):
    return [params["width"], 0.5]


def inputs(params, rng):
    return [torch.randn(params["batch"], params["width"])]


class reference(torch.nn.Module):
    def __init__(self, width, scale):
        super().__init__()
        self.first, self.second = torch.nn.Linear(width, width), torch.nn.Linear(width, width)
        self.scale = scale

    def forward(self, x):
        return torch.relu(self.second(self.first(x)) * self.scale)


def flops(params):
    return 2 * params["batch"] * params["width"] ** 2
