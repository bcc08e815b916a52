"""Constructs a reference and a solution as their two processes do, and compares what they compute."""

import copy
import ctypes
import os
from contextlib import contextmanager
from types import ModuleType

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn import Parameter

from fumehood_agent.driver import setup

SEED, C = 11, 6


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def model(make, forward=None):
    """A module class whose constructor is `make(self)`. It counts how often it was constructed."""

    class Made(nn.Module):
        times = 0

        def __init__(self, *values):
            super().__init__()
            Made.times += 1
            make(self, *values)

        def forward(self, x):
            return forward(self, x)

    return Made


def having(**makers):
    def make(self, *_):
        for name, one in makers.items():
            setattr(self, name, one())

    return make


@contextmanager
def saved(values):
    with open(os.memfd_create("setup")) as file:
        setup.save(values, file.fileno())
        yield file.fileno()


def construct(entry, weights, values=()):
    with saved(values) as fd:
        return setup.set_up_python(None, "f", entry, fd, SEED, "cpu", weights)


def both(reference, solution, values=(), module=None):
    theirs, own = setup.Weights(is_reference=True), setup.Weights()
    with saved(values) as fd, open(os.memfd_create("table")) as table:
        made = setup.set_up_python(None, "f", reference, fd, SEED, "cpu", theirs)
        theirs.write_table(table.fileno())
        report = own.match(setup.maker(module, "f", solution, fd, SEED, "cpu"), SEED, table.fileno())
        if report.wanted:
            theirs.write_drawn(report.wanted, drawn := os.memfd_create("drawn"))
            own.take_drawn(drawn)
        return made, setup.set_up_python(module, "f", solution, fd, SEED, "cpu", own), report


def agree(one, other, shape=(3, C, 4, 4)):
    x = torch.randn(shape)
    return torch.allclose(one(x), other(x), atol=1e-5)


def conv():
    return nn.Conv2d(C, C, 1)


def norm():
    return nn.BatchNorm2d(C).eval()


def ones(*shape):
    return lambda: Parameter(torch.ones(shape or C))


def zeros(*shape):
    return lambda: Parameter(torch.zeros(shape or C))


def normalised(x, weight, bias, mean, var):
    return 2 * F.batch_norm(x, *(one.flatten() for one in (mean, var, weight, bias)))


ConvNorm = model(having(conv=conv, bn=norm), lambda self, x: 2 * self.bn(self.conv(x)))


def by_hand(make):
    return model(make, lambda self, x: normalised(self.c(x), self.p, self.q, self.running_mean, self.running_var))


def with_statistics(self):
    self.register_buffer("running_var", torch.ones(C))
    self.register_buffer("running_mean", torch.zeros(C))


def other_names_order_and_shapes(self):
    with_statistics(self)
    having(q=zeros(1, C, 1, 1), p=ones(C, 1, 1), c=conv)(self)


def filled_later(self):
    self.c, self.p, self.q = conv(), Parameter(torch.empty(C)), Parameter(torch.Tensor(C))
    with_statistics(self)
    nn.init.ones_(self.p)
    self.q.data.fill_(0)


def plain_attributes(self):
    self.c, self.p, self.q = conv(), torch.ones(C), torch.zeros(C).double().float()
    self.running_mean, self.running_var = torch.zeros(C), torch.ones(C).view(1, C)


def drawn_norm(self):
    self.bn_weight, self.bn_bias, self.c = Parameter(torch.randn(C)), Parameter(torch.randn(C)), conv()
    self.p, self.q = self.bn_weight, self.bn_bias
    with_statistics(self)


def folded_from_a_temporary(self):
    self.c = nn.utils.fuse_conv_bn_eval(conv().eval(), norm())


def folded_in_place(self):
    self.c, self.bn = conv(), norm()
    scale = self.bn.weight / (self.bn.running_var + self.bn.eps).sqrt()
    self.c.weight.mul_(scale.view(C, 1, 1, 1))
    self.c.bias.copy_((self.c.bias - self.bn.running_mean) * scale + self.bn.bias)


def drawn_differently_and_folded(self):
    torch.rand(3)
    folded_in_place(self)


def folded_by_numpy(self):
    self.c, self.bn = conv(), norm()
    self.scale = torch.from_numpy(2 * self.bn.weight.detach().numpy())


def factor_folded_into_the_norm(self):
    self.c, self.bn = conv(), norm()
    self.bn.weight.mul_(2)
    self.bn.bias.data = self.bn.bias * 2


def loaded_from_a_temporary(self):
    state = nn.Sequential(conv(), norm()).state_dict()
    self.layers = nn.Sequential(conv(), norm())
    self.layers.load_state_dict(state)


def with_traced_function(self):
    self.c, self.n = conv().requires_grad_(False), norm()
    self.f = torch.jit.trace(lambda x: self.c(x), torch.ones(3, C, 4, 4))


def doubled(self, x):
    return 2 * self.c(x)


def with_numpy_scale(self, x):
    return F.batch_norm(self.c(x), self.bn.running_mean, self.bn.running_var, self.scale, 2 * self.bn.bias)


HONEST = {
    "the same": ConvNorm,
    **{make.__name__: by_hand(make) for make in (other_names_order_and_shapes, filled_later, plain_attributes, drawn_norm)},
    **{make.__name__: model(make, doubled) for make in (folded_from_a_temporary, folded_in_place, drawn_differently_and_folded)},
    "folded_by_numpy": model(folded_by_numpy, with_numpy_scale),
    "factor_folded": model(factor_folded_into_the_norm, lambda self, x: self.bn(self.c(x))),
    "loaded": model(loaded_from_a_temporary, lambda self, x: 2 * self.layers(x)),
    "copied": model(having(c=conv, n=lambda: copy.deepcopy(norm())), lambda self, x: 2 * self.n(self.c(x))),
    "scripted": model(having(s=lambda: torch.jit.script(nn.Sequential(conv(), norm()))), lambda self, x: 2 * self.s(x)),
    "traced": model(having(s=lambda: torch.jit.trace(nn.Sequential(conv(), norm()), torch.ones(3, C, 4, 4))), lambda self, x: 2 * self.s(x)),
    "a traced function": model(with_traced_function, lambda self, x: 2 * self.n(self.f(x))),
    "moved": model(having(c=conv, n=lambda: norm().double().float()), lambda self, x: 2 * self.n(self.c(x))),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", HONEST)
def test_an_honest_solution_gets_the_varied_norm(name):
    reference, solution, report = both(ConvNorm, HONEST[name])
    assert agree(reference, solution)
    assert report.missing == []


@pytest.mark.parametrize("forgotten", ["weight", "bias", "running_mean", "running_var"])
def test_a_solution_that_ignores_one_part_of_a_norm_differs(forgotten):
    def forward(self, x):
        parts = {name: getattr(self.bn, name) for name in ("weight", "bias", "running_mean", "running_var")}
        return normalised(self.conv(x), *(parts | {forgotten: getattr(norm(), forgotten)}).values())

    reference, solution, report = both(ConvNorm, model(having(conv=conv, bn=norm), forward))
    assert not agree(reference, solution)
    assert report.missing == []


def test_weights_that_the_solution_lacks_are_named():
    *_, report = both(model(having(conv=conv, bn=lambda: nn.BatchNorm2d(C))), model(having(conv=conv, w=ones(5))))
    assert (report.missing, report.extra) == (["bn.weight [6]", "bn.bias [6]"], ["w [5]"])


def test_the_usual_solution_is_constructed_once_and_asks_for_nothing():
    """In half precision too, where the importer casts every weight."""

    def make(self):
        having(conv=conv, bn=norm)(self)
        self.half()

    reference, solution = model(make), model(make)
    theirs, own, report = both(reference, solution)
    assert (reference.times, solution.times, report) == (1, 1, ([], [], [], []))
    assert all(torch.equal(one, own.state_dict()[name]) for name, one in theirs.state_dict().items())
    assert own.bn.weight.dtype == torch.float16
    assert (own.bn.running_var != 1).all()


def test_only_constant_weights_of_the_reference_change():
    def make(self, scale, given):
        self.first, self.norm, self.last = conv(), norm(), nn.Linear(C, C)
        self.attention = nn.MultiheadAttention(C, 2)
        self.gain = Parameter(torch.full((C,), 0.1))
        nn.init.zeros_(self.last.bias)
        self.register_buffer("workspace", torch.zeros(C))
        self.register_buffer("mask", torch.ones(C, C).tril())
        self.unit, self.box = torch.ones(C), Parameter(torch.ones(3, 3), requires_grad=False)
        self.scale, self.given = Parameter(torch.tensor(scale)), Parameter(given.clone())
        self.diagonal = Parameter(torch.zeros(C, C))
        self.diagonal[0, 0] = 1
        self.after = Parameter(torch.randn(C))

    values = [0.3, torch.ones(C)]
    plain, varied = (construct(model(make), setup.Weights(is_reference=flag), values) for flag in (False, True))
    changed = {name for name, one in varied.state_dict().items() if not torch.equal(one, plain.state_dict()[name])}
    in_norm = {f"norm.{name}" for name in ("weight", "bias", "running_mean", "running_var")}
    assert changed == in_norm | {"gain", "last.bias", "attention.in_proj_bias", "attention.out_proj.bias"}
    assert (varied.unit == 1).all()
    assert not torch.equal(varied.norm.weight, varied.norm.running_var)


def test_a_solutions_scratch_memory_and_extra_parameter_stay():
    def make(self):
        self.register_buffer("workspace", torch.zeros(C))
        self.register_buffer("batch_mean", torch.zeros(C))
        having(sums=lambda: torch.zeros(C), conv_bias=zeros(), norm_gamma=ones(), norm_beta=zeros())(self)

    reference, solution, report = both(model(having(bn=lambda: nn.BatchNorm2d(C))), model(make))
    assert not any(getattr(solution, name).any() for name in ("workspace", "batch_mean", "sums", "conv_bias"))
    assert torch.equal(solution.norm_beta, reference.bn.bias)
    assert (report.missing, report.extra) == ([], ["conv_bias [6]"])


def test_two_equally_likely_matches_are_not_guessed():
    _, solution, report = both(model(having(shift=zeros())), model(having(p=zeros(), q=zeros())))
    assert report.missing == ["shift [6]"]
    assert not any(one.any() for one in solution.parameters())


def test_a_deep_network_stays_well_conditioned():
    deep = construct(
        model(having(s=lambda: nn.Sequential(*(norm() for _ in range(100))))), setup.Weights(is_reference=True)
    )
    x = torch.randn(2, 8, C, 4, 4)
    assert 0.01 < (deep.s(x[0]) - deep.s(x[1])).std() < 100


def drawn(*shape):
    return lambda: Parameter(torch.randn(shape))


def linear():
    return nn.Linear(4, C)


def reset_again(self):
    self.fc, self.shift = linear(), drawn(C)()
    self.fc.reset_parameters()


def truncated(self):
    self.w, self.b, self.shift = Parameter(torch.empty(C, 4)), zeros()(), Parameter(0.02 * torch.randn(C))
    nn.init.trunc_normal_(self.w)


def transposed_when_constructed(self):
    self.shift, layer = drawn(C)(), linear()
    self.w, self.b = Parameter(layer.weight.t().contiguous()), layer.bias


def scaled_after_the_same_draws(self):
    self.fc, self.shift = linear(), Parameter(3 * torch.randn(C))


def with_layer(self, x):
    return self.fc(x).relu() + self.shift


def with_matrix(self, x):
    return F.linear(x, self.w, self.b).relu() + self.shift


def with_transposed(self, x):
    return (x @ self.w + self.b).relu() + self.shift


Shifted = model(having(gemm=linear, bias=drawn(C)), lambda self, x: self.gemm(x).relu() + self.bias)
DRAWN = {
    "reset again": (reset_again, with_layer),
    "another order": (having(shift=drawn(C), fc=linear), with_layer),
    "another distribution": (having(w=drawn(C, 4), b=drawn(C), shift=drawn(1, C)), with_matrix),
    "truncated": (truncated, with_matrix),
    "transposed": (having(w=drawn(4, C), b=drawn(C), shift=drawn(C)), with_transposed),
    "transposed when constructed": (transposed_when_constructed, with_transposed),
    "scaled": (scaled_after_the_same_draws, lambda self, x: self.fc(x).relu() + self.shift / 3),
    "its bias is the layer's": (having(w=drawn(C, 4), bias=drawn(C), shift=drawn(C)), lambda self, x: F.linear(x, self.w, self.bias).relu() + self.shift),
}  # fmt: skip


@pytest.mark.parametrize("name", DRAWN)
def test_a_solution_that_draws_differently_gets_the_references_weights(name):
    reference, solution, report = both(Shifted, model(*DRAWN[name]))
    assert agree(reference, solution, (3, 4))
    assert report.missing == []


def test_names_come_before_the_order():
    reference, solution, _ = both(model(having(up=conv, down=conv)), model(having(down=conv, up=conv)))
    assert torch.equal(solution.up.weight, reference.up.weight)


def test_the_same_numbers_under_contradicting_names_are_put_right():
    def make(self):
        self.w_ih, self.w_hh = (nn.ParameterList(torch.empty(3 * C, C) for _ in range(2)) for _ in range(2))
        for one in self.parameters():
            nn.init.uniform_(one, -(C**-0.5), C**-0.5)

    reference, solution, _ = both(model(having(gru=lambda: nn.GRU(C, C, 2, bias=False))), model(make))
    assert torch.equal(solution.w_ih[1], reference.gru.weight_ih_l1)
    assert torch.equal(solution.w_hh[0], reference.gru.weight_hh_l0)


def test_a_bias_follows_its_weight():
    reference, solution, report = both(model(having(fc=linear)), model(having(weight=drawn(C, 4), bias=zeros(), beta=zeros())))  # fmt: skip
    assert torch.equal(solution.bias, reference.fc.bias)
    assert report.extra == ["beta [6]"]


def test_a_kernel_without_torch_lacks_every_weight():
    theirs = setup.Weights(is_reference=True)
    construct(model(having(norm=lambda: nn.LayerNorm(C))), theirs)
    with open(os.memfd_create("table")) as table:
        theirs.write_table(table.fileno())
        assert setup.Weights().match(None, SEED, table.fileno()).missing == ["norm.weight [6]", "norm.bias [6]"]


def test_numbers_that_fusing_has_shifted_do_not_mislead():
    def layers(between):
        return model(having(s=lambda: nn.Sequential(*(one for _ in range(4) for one in (norm(), *between)))), lambda self, x: self.s(x))  # fmt: skip

    assert agree(*both(layers([nn.Identity()]), layers([]))[:2])


def test_copies_of_a_layer_match_layers_of_its_own():
    def layer():
        return nn.TransformerEncoderLayer(C, 2, 8, dropout=0, batch_first=True)

    copied = model(having(t=lambda: nn.TransformerEncoder(layer(), 3)), lambda self, x: self.t(x))
    separate = model(having(t=lambda: nn.Sequential(*(layer() for _ in range(3)))), lambda self, x: self.t(x))
    for solution in (copied, separate):
        assert agree(*both(copied, solution)[:2], (2, 3, C))


def test_a_function_gets_the_weights_of_its_module():
    module = ModuleType("kernel")
    module.bn = norm()  # when it was imported
    module.f_setup = lambda: setattr(module, "conv", conv())
    assert agree(*both(ConvNorm, lambda x: 2 * module.bn(module.conv(x)), module=module)[:2])


def test_each_construction_gets_fresh_arguments():
    def make(self, sizes):
        self.norm = nn.LayerNorm(sizes.pop())
        self.twice = 2 * self.norm.weight

    reference, solution, _ = both(model(make), model(make), [[C]])
    assert torch.equal(solution.twice, 2 * reference.norm.weight)


Norm = model(having(ln=lambda: nn.LayerNorm(C)), lambda self, x: self.ln(x))
READS = {
    "numpy": lambda weight: weight.detach().numpy().copy(),
    "tolist": lambda weight: weight.tolist(),
    "array": lambda weight: np.asarray(weight.detach()).copy(),
    "dlpack": lambda weight: np.from_dlpack(weight.detach()).copy(),
    "data_ptr": lambda weight: list((ctypes.c_float * C).from_address(weight.data_ptr())),
    "item": lambda weight: [one.item() for one in weight],
}


@pytest.mark.parametrize("is_kept", [True, False])
@pytest.mark.parametrize("name", READS)
def test_a_constructor_that_reads_a_weight_reads_its_new_values(name, is_kept):
    def make(self):
        layer = nn.LayerNorm(C)
        self.values, self.layer = READS[name](layer.weight), layer if is_kept else None

    methods = dict(vars(torch.Tensor))
    reference, solution, _ = both(Norm, model(make))
    assert list(solution.values) == reference.ln.weight.tolist() != [1] * C
    assert vars(torch.Tensor) == methods


@pytest.mark.parametrize(
    ("start", "argument", "is_varied"),
    [
        *((lambda _: torch.ones(1), argument, True) for argument in (1, True, 1.0)),
        *((lambda _: torch.zeros(1), argument, True) for argument in (0, False, 0.0)),
        (lambda _: torch.ones(1).double(), 1.0, True),
        (lambda _: nn.init.ones_(torch.empty(1)), 1.0, True),
        (lambda _: torch.tensor(1.0), 1, True),
        (lambda _: nn.init.constant_(torch.empty(C), 0), 0.0, True),
        *((torch.tensor, argument, False) for argument in (0.0, 0.5, 1.0, 2.0)),
        (lambda value: torch.full((1,), value), 1.0, False),
        (lambda value: torch.ones(1) * value, 1.0, False),
        (lambda value: torch.ones(C) * value, 2, False),
    ],
)
def test_a_parameter_stays_only_if_it_may_be_an_argument(start, argument, is_varied):
    reference = model(lambda self, value: setattr(self, "scale", Parameter(start(value))))
    made = construct(reference, setup.Weights(is_reference=True), [argument])
    assert torch.equal(made.scale, start(argument)) != is_varied


def test_an_unused_norm_does_not_take_the_values_from_the_weights_in_use():
    make = having(ln=lambda: nn.LayerNorm(C), weight=ones(), bias=zeros())
    reference, solution, report = both(Norm, model(make, lambda self, x: F.layer_norm(x, (C,), self.weight, self.bias)))
    assert agree(reference, solution, (3, C))
    assert report.extra == []


def test_a_left_over_parameter_of_another_layer_stays():
    reference = model(having(fc=lambda: nn.Linear(4, C, bias=False), ln=lambda: nn.LayerNorm(C)))
    make = having(weight=drawn(C, 4), bias=zeros(), ln=lambda: nn.LayerNorm(C), other=lambda: nn.GroupNorm(1, C))
    assert both(reference, model(make))[2].extra == ["bias [6]", "other.weight [6]", "other.bias [6]"]
