"""A jitted function follows every change to what it reads, and is traced again for nothing else."""

import array
import dataclasses
import functools
import importlib
import logging
import os
import sys
import types
from collections import OrderedDict, deque, namedtuple
from pathlib import Path

import ml_dtypes
import numpy as np
import pydantic
import pytest

import sima_kernels as sk
from sima_kernels.trace import jitting, reads
from tests.reference import assert_same_bits

X = np.arange(6, dtype=np.float32).reshape(2, 3)

# Each program defines `f`. The statement beside it changes what `f(X)` gives.
CHANGES = {
    "global": ("t = 1\ndef f(x): return x * t", "t = 2"),
    "type": ("t = 1\ndef f(x): return x.astype('int8') * t", "t = 1.0"),
    "minus_zero": ("t = 0.0\ndef f(x): return x * t", "t = -0.0"),
    "numpy_scalar": ("t = np.float32(1)\ndef f(x): return x * t", "t = np.float32(2)"),
    "string": ("m = 'a'\ndef f(x): return x + 1 if m == 'a' else -x", "m = 'b'"),
    "none": ("t = None\ndef f(x): return x + (t or 0)", "t = 3"),
    "defined_later": (
        "def f(x):\n try: return x * t\n except NameError: return x + 0",
        "t = 2",
    ),
    "closure": (
        "def make(t):\n def change(): nonlocal t; t = 2\n return lambda x: x * t, change\n"
        "f, change = make(1)",
        "change()",
    ),
    "comprehension": ("t = 1\ndef f(x): return sk.concat([row * t for row in x])", "t = 2"),
    "default": ("def f(x, w=np.ones(3)): return x * w", "f.__defaults__[0][1] = 5"),
    "new_default": ("def f(x, t=1): return x * t", "f.__defaults__ = (2,)"),
    "keyword_default": ("def f(x, *, t=1): return x * t", "f.__kwdefaults__['t'] = 2"),
    "array": ("w = np.ones(3)\ndef f(x): return x * w", "w[1] = 5"),
    "array_replaced": ("w = np.ones(3)\ndef f(x): return x * w", "w = np.zeros(3)"),
    "array_reshaped": ("w = np.ones(1)\ndef f(x): return x * w", "w = w.reshape(1, 1, 1)"),
    "array_through_numpy": ("w = np.ones(3, 'f')\ndef f(x): return x * w.sum()", "w[1] = 5"),
    "array_element": ("w = np.ones(3, 'f')\ndef f(x): return x * w[1]", "w[1] = 5"),
    "array_shape": ("w = np.ones(3)\ndef f(x): return x * w.shape[0]", "w = np.ones(4)"),
    "array_base": ("b = np.ones(6); w = b[::2]\ndef f(x): return x * w", "b[2] = 5"),
    "large_array": ("w = np.ones(10**6, 'f')\ndef f(x): return x * w.max()", "w[765_432] = 5"),
    "large_view": ("w = np.ones((999, 99), 'f').T\ndef f(x): return x * w.max()", "w[50, 7] = 5"),
    "object_array": ("w = np.array([{'t': 1}])\ndef f(x): return x * w[-1]['t']", "w[0]['t'] = 2"),
    "buffer": ("w = array.array('f', [1, 2, 3])\ndef f(x): return x * w", "w[1] = 5"),
    "scales": (
        "s = np.ones(3)\ndef f(x): return sk.quantize(x, s, axis=1)",
        "s[:] = 0.5",
    ),
    "list": ("w = [1, 2, 3]\ndef f(x): return x * np.array(w)", "w[1] = 5"),
    "list_length": ("w = [1]\ndef f(x): return x * len(w)", "w.append(1)"),
    "long_list": ("w = [1.0] * 99\ndef f(x): return x * max(w)", "w[50] = 2.0"),
    "text_stream": (
        "import io; s = io.StringIO('1')\ndef f(x): return x * int(s.getvalue())",
        "s.write('2')",
    ),
    "byte_stream": (
        "import io; s = io.BytesIO(b'1')\ndef f(x): s.seek(0); return x * int(s.read())",
        "s.seek(0); s.write(b'2')",
    ),
    "deque": ("w = deque([1])\ndef f(x): return x * sum(w)", "w.append(1)"),
    "set": ("s = {1}\ndef f(x): return x + (2 in s)", "s.add(2)"),
    "item": ("d = {'a': {'t': 1}}\ndef f(x): return x * d['a']['t']", "d['a']['t'] = 2"),
    "computed_item": ("d = {2: 1}\ndef f(x): return x * d[x.ndim]", "d[2] = 2"),
    "get": ("d = {}\ndef f(x): return x * d.get('t', 1)", "d['t'] = 2"),
    "values": ("d = {'a': 1}\ndef f(x): return x * sum(d.values())", "d['b'] = 2"),
    "cycle": ("d = {'t': 1}; d['d'] = d\ndef f(x): return x * dict(d)['t']", "d['t'] = 2"),
    "namespace": ("c = Namespace(a=Namespace(t=1))\ndef f(x): return x * c.a.t", "c.a.t = 2"),
    "alias": ("c = Namespace(t=1)\ndef f(x):\n d = c\n return x * d.t", "c.t = 2"),
    "either": (
        "a = Namespace(t=1); b = Namespace(t=1)\ndef f(x): return x * (a if x.ndim else b).t",
        "a.t = 2",
    ),
    "getattr": ("c = Namespace()\ndef f(x): return x * getattr(c, 't', 1)", "c.t = 2"),
    "computed_getattr": (
        "c = Namespace(t2=1)\ndef f(x): return x * getattr(c, f't{x.ndim}')",
        "c.t2 = 2",
    ),
    "odd_name": (
        "c = Namespace(**{'a); b': 1})\ndef f(x): return x * getattr(c, 'a); b')",
        "setattr(c, 'a); b', 2)",
    ),
    "layers": (
        "layers = [Namespace(t=1)]\ndef f(x): return x * sum(each.t for each in layers)",
        "layers[0].t = 2",
    ),
    "match": (
        "c = Namespace(t=1)\ndef f(x):\n match c:\n  case Namespace(t=t): return x * t",
        "c.t = 2",
    ),
    "walrus": ("c = Namespace(t=1)\ndef f(x): return x * (d := c).t", "c.t = 2"),
    "stored": ("t = 1\ndef f(x):\n d = {}; k = 0\n d[k] = t\n return x * d[k]", "t = 2"),
    "local_update": ("w = [1]\ndef f(x):\n v = [0]\n v[0] += w[0]\n return x * v[0]", "w[0] = 2"),
    "function_attribute": (
        "def g(): pass\ng.t = 1\ndef f(x): return x * [g][0].t",
        "g.t = 2",
    ),
    "recursive": (
        "t = 1\ndef f(x, n=2): return f(x, n - 1) + t if n else x",
        "t = 2",
    ),
    "class_method": (
        "class A:\n t = 1\n @classmethod\n def g(cls, x): return x * cls.t\nf = A.g",
        "A.t = 2",
    ),
    "named_tuple": (
        "c = namedtuple('C', 'w')(np.ones(3))\ndef f(x): return x * c.w",
        "c.w[1] = 5",
    ),
    "bytearray": ("b = bytearray(3)\ndef f(x): return x + np.frombuffer(b, 'u1')", "b[1] = 5"),
    "helper": ("t = 1\ndef g(x): return x * t\ndef f(x): return g(x)", "t = 2"),
    "helper_replaced": ("g = np.abs\ndef f(x): return g(x)", "g = np.negative"),
    "helper_reloaded": (
        "def g(x): return x + 1\ndef f(x): return g(x)",
        "g.__code__ = (lambda x: x + 2).__code__",
    ),
    "helper_argument": (
        "c = Namespace(t=1)\ndef g(x, c): return x * c.t\ndef f(x): return g(x, c)",
        "c.t = 2",
    ),
    "helper_result": (
        "c = Namespace(t=1)\ndef g(): return c\ndef f(x): return x * g().t",
        "c.t = 2",
    ),
    "helper_in_a_dict": ("t = 1\nd = {2: lambda x: x * t}\ndef f(x): return d[x.ndim](x)", "t = 2"),
    "partial": ("w = np.ones(3)\nf = functools.partial(lambda x, w: x * w, w=w)", "w[1] = 5"),
    "decorated": (
        "t = 1\ndef wrap(g): return lambda *args: g(*args)\n@wrap\ndef f(x): return x * t",
        "t = 2",
    ),
    "inner_jit": ("t = 1\ng = sk.jit(lambda x: x * t)\ndef f(x): return g(x) + 1", "t = 2"),
    "inner_vmap": ("t = 1\nf = sk.vmap(lambda row: row * t)", "t = 2"),
    "fold": (
        "t = 1\ndef f(x): return sk.map_reduce(lambda a, v: a + v * t, 0, [x], loops=(2, 3))",
        "t = 2",
    ),
    "module": ("settings.t = 1\ndef f(x): return x * settings.t", "settings.t = 2"),
    "import": (
        "settings.t = 1\ndef f(x):\n from my_settings import t\n return x * t",
        "settings.t = 2",
    ),
    "environment": (
        "def f(x): return x * float(os.environ['MY_GAIN'])",
        "os.environ['MY_GAIN'] = '2'",
    ),
    "self": ("class A:\n def f(self, x): return x * self.t\na = A(); a.t = 1; f = a.f", "a.t = 2"),
    "class": ("class A:\n t = 1\n def f(self, x): return x * self.t\nf = A().f", "A.t = 2"),
    "shadowed": (
        "class A:\n t = 1\n def f(self, x): return x * self.t\na = A(); f = a.f",
        "a.t = 2",
    ),
    "slots": (
        "class A:\n __slots__ = ('t',)\na = A(); a.t = 1\ndef f(x): return x * a.t",
        "a.t = 2",
    ),
    "property": (
        "class A:\n s = 1\n @property\n def t(self): return 1 / self.s\n"
        "a = A()\ndef f(x): return x * a.t",
        "a.s = 2",
    ),
    "cached_property": (
        "class A:\n @functools.cached_property\n def t(self): return 1\n"
        "a = A()\ndef f(x): return x * a.t",
        "a.t = 2",
    ),
    "dunder_getattr": (
        "class A(dict):\n def __getattr__(self, name): return self[name]\n"
        "a = A(t=1)\ndef f(x): return x * a.t",
        "a['t'] = 2",
    ),
    "dunder_getitem": (
        "class A:\n t = 1\n def __getitem__(self, key): return self.t\n"
        "a = A()\ndef f(x): return x * a[0]",
        "a.t = 2",
    ),
    "callable": ("class A:\n t = 1\n def __call__(s, x): return x * s.t\nf = A()", "f.t = 2"),
    "super": (
        "class A:\n t = 1\n def f(self, x): return x * self.t\n"
        "class B(A):\n def f(self, x): return super().f(x)\nb = B(); f = b.f",
        "b.t = 2",
    ),
    "made_inside": (
        "t = 1\nclass A:\n def __init__(self): self.u = t\ndef f(x): return x * A().u",
        "t = 2",
    ),
    "static_method": (
        "t = 1\nclass A:\n @staticmethod\n def g(x): return x * t\ndef f(x): return A.g(x)",
        "t = 2",
    ),
    "dataclass": (
        "@dataclass\nclass A:\n t: int\na, b = A(1), A(1)\ndef f(x): return x + (a == b)",
        "a.t = 2",
    ),
    "asdict": (
        "@dataclass\nclass A:\n t: int\na = A(1)\ndef f(x): return x * asdict(a)['t']",
        "a.t = 2",
    ),
    "own_change": ("n = 0\ndef f(x):\n global n\n n += 1\n return x * (n > 9)", "n = 99"),
    "made_lazily": (
        "w = None\ndef f(x):\n global w\n if w is None: w = np.ones(3)\n return x * w",
        "w[1] = 5",
    ),
    "repr": (
        "class A:\n t = 1\n def __repr__(s): return str(s.t)\na = A()\n"
        "def f(x): return x * int(repr(a))",
        "a.t = 2",
    ),
    "format_field": ("c = Namespace(t=1)\ndef f(x): return x * int('{0.t}'.format(c))", "c.t = 2"),
    "attrgetter": (
        "c = Namespace(t=1); g = operator.attrgetter('t')\ndef f(x): return x * g(c)",
        "c.t = 2",
    ),
    "getattr_renamed": (
        "c = Namespace(t=1); g = getattr\ndef f(x): return x * g(c,'t')",
        "c.t = 2",
    ),
    "pydantic_items": (
        "class A(pydantic.BaseModel):\n t:int=1\na = A()\ndef f(x): return x * dict(a)['t']",
        "a.t = 2",
    ),
    "pydantic_extra": (
        "class A(pydantic.BaseModel,extra='allow'): pass\na = A(t=1)\ndef g(a): return a.t\n"
        "def f(x): return x * g(a)",
        "a.t = 2",
    ),
    "pydantic_private": (
        "class A(pydantic.BaseModel):\n _t:int=1\na = A()\ndef g(a): return a._t\n"
        "def f(x): return x * g(a)",
        "a._t = 2",
    ),
    "weak_reference": (
        "class A: t = 1\na = A(); r = weakref.ref(a)\ndef f(x): return x * r().t",
        "a.t = 2",
    ),
    "context_variable": (
        "c = contextvars.ContextVar('c',default=1)\ndef f(x): return x * c.get()",
        "c.set(2)",
    ),
    "event": ("c = threading.Event()\ndef f(x): return x * c.is_set()", "c.set()"),
    "config_parser": (
        "c = configparser.ConfigParser(); c['a'] = {'t':'1'}\n"
        "def f(x): return x * float(c['a']['t'])",
        "c['a']['t'] = '2'",
    ),
    "ordered_dict": (
        "c = OrderedDict(a=1,b=2)\ndef f(x): return x * next(iter(c.values()))",
        "c.move_to_end('a')",
    ),
    "record": (
        "a = np.ones(2,[('t','f4')]); r = a[0]\ndef f(x): return x * r['t']",
        "a['t'][0] = 2",
    ),
    "partial_method": (
        "class A:\n t = 1\n def g(s,k,x): return x * s.t*k\n f = functools.partialmethod(g,2)\n"
        "a = A()\ndef f(x): return a.f(x)",
        "a.t = 2",
    ),
    "type_of_self": (
        "class A:\n t = 1\n def f(s,x): return x * type(s).t\na = A();a.t = 7;f = a.f",
        "A.t = 2",
    ),
    "property_replaced": (
        "class A:\n t = property(lambda s:1)\na = A()\ndef f(x): return x * a.t",
        "A.t = 2",
    ),
    "module_getattr": (
        "t = 1; settings.__getattr__ = lambda name: t if name == 'u' else getattr(0, name)\n"
        "def g(m): return m.u\ndef f(x): return x * g(settings)",
        "t = 2",
    ),
    "attribute_added": (
        "c = Namespace()\ndef g(c):\n try: return c.t\n except AttributeError: return 1\n"
        "def f(x): return x * g(c)",
        "c.t = 3",
    ),
    "builtin_hidden": ("def f(x): return x * abs(-1)", "abs = lambda v:5"),
    "setter": (
        "t = 1\nclass A:\n @property\n def u(s): return s._u\n @u.setter\n"
        " def u(s,v): s._u = v * t\ndef f(x):\n a = A(); a.u = 1\n return x * a.u",
        "t = 2",
    ),
    "equals_a_constant": (
        "class A:\n t = 1\n def __eq__(s,o): return s.t==o\na = A()\ndef f(x): return x * (a==1)",
        "a.t = 2",
    ),
    "equal_namespaces": (
        "a = Namespace(t=1);b = Namespace(t=1)\ndef f(x): return x * (a==b)",
        "a.t = 2",
    ),
    "attribute_of_an_array": (
        "class A(np.ndarray): pass\na = np.ones(3).view(A); a.t = 1\ndef f(x): return x * a.t",
        "a.t = 2",
    ),
    "method_of_an_array_like": (
        "class A:\n t = 1\n def __array__(s,dtype=None,copy=None): return np.ones(3)\n"
        " def g(s): return s.t\na = A()\ndef f(x): return x * a.g()",
        "a.t = 2",
    ),
    "slot_wrapper": ("d = (np.ones(3)); g = d.__mul__\ndef f(x): return x * g(2)", "d[1] = 2"),
    "class_body": ("t = 1\ndef f(x):\n class K: t+=1\n return x * K.t", "t = 2"),
    "type_called": (
        "t = 1\nclass A:\n def __init__(s): s.u = t\na = A()\ndef f(x): return x * type(a)().u",
        "t = 7",
    ),
    "getenv": ("def f(x): return x * float(os.getenv('MY_GAIN'))", "os.environ['MY_GAIN'] = '2'"),
}

# Here the statement changes nothing that `f` reads.
IRRELEVANT = {
    "other_attribute": ("c = Namespace(t=1, n=0)\ndef f(x): return x * c.t", "c.n = 1"),
    "other_item": ("d = {'t': 1}\ndef f(x): return x * d['t'] + d.get('u', 0)", "d['n'] = 1"),
    "getattr": ("c = Namespace(n=0)\ndef f(x): return x * getattr(c, 't', 1)", "c.n = 1"),
    "passed_on": (
        "@dataclass\nclass A:\n t: int\n n: int\na = A(1, 0)\n"
        "def g(a): return a.t\ndef f(x): return x * g(a)",
        "a.n = 1",
    ),
    "equal_number": ("t = 0.5\ndef f(x): return x * t", "t = float('0.5')"),
    "nan": ("t = float('nan')\ndef f(x): return x * t", "t = float('nan')"),
    "equal_list": ("w = [1, 2, 3]\ndef f(x): return x * np.array(w)", "w = list(w)"),
    "equal_array": ("w = np.ones(3)\ndef f(x): return x * w", "w = w.copy()"),
    "large_array": ("w = np.ones(9999, bfloat16)\ndef f(x): return x * float(w.max())", "pass"),
    "only_its_shape": ("w = np.ones(3)\ndef f(x): return x * w.shape[0]", "w[1] = 5"),
    "log": ("seen = []\ndef f(x):\n seen.append(x)\n return x + 1", "seen.clear()"),
    "counter": ("n = 0\ndef f(x):\n global n\n n += 1\n return x + 1", "n = 7"),
    "counter_item": ("n = [0]\ndef f(x):\n n[0] += 1\n return x + 1", "n[0] = 7"),
    "counter_attribute": ("c = Namespace(n=0)\ndef f(x):\n c.n += 1\n return x + 1", "c.n = 7"),
    "logger": ("log = logging.getLogger('f')\ndef f(x):\n log.debug('x')\n return -x", "pass"),
    "path": ("p = Path('a/b')\ndef g(p): return len(p.parent.name)\nf = lambda x: x * g(p)", "0"),
    "plan": ("p = sk.jit(abs).plan(X)\ndef f(x): return p.run(x)['output']", "p.run(X)"),
}


@pytest.fixture
def program(monkeypatch):
    """Runs source text as a module of the user's."""
    settings, module = types.ModuleType("my_settings"), types.ModuleType("my_program")
    for each in (settings, module):
        monkeypatch.setitem(sys.modules, each.__name__, each)
    monkeypatch.setenv("MY_GAIN", "1")
    names = vars(module)
    names.update(np=np, sk=sk, os=os, array=array, functools=functools, logging=logging, X=X)
    names.update(Namespace=types.SimpleNamespace, deque=deque, Path=Path, settings=settings)
    names.update(dataclass=dataclasses.dataclass, asdict=dataclasses.asdict)
    names.update(OrderedDict=OrderedDict, pydantic=pydantic)
    for name in ("configparser", "contextvars", "operator", "threading", "weakref"):
        names[name] = importlib.import_module(name)
    names.update(bfloat16=ml_dtypes.bfloat16, namedtuple=namedtuple)

    def run(source):
        exec(source, names)
        return names["f"]

    return run


@pytest.mark.parametrize(("source", "change"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_noticed(program, source, change):
    function = program(source)
    jitted = sk.jit(function)
    for _ in range(3):
        before = jitted(X)
    program(change)
    after = jitted(X)
    assert_same_bits(after, function(X))
    assert (before.shape, before.tobytes()) != (after.shape, after.tobytes())


@pytest.mark.parametrize(("source", "change"), IRRELEVANT.values(), ids=IRRELEVANT)
def test_nothing_else_traces_again(program, source, change):
    function, traces = program(source), []
    jitted = sk.jit(lambda x: traces.append(x) or function(x))
    jitted(X)
    program(change)
    assert_same_bits(jitted(X), function(X))
    assert len(traces) == 1


class Detector:
    def __init__(self):
        self.threshold, self.frames = 1, 0

    @sk.jit
    def passing(self, x):
        return x > self.threshold

    @sk.jit
    def count(self, x):
        return self.passing(x).sum()


def test_methods_follow_their_instance():
    detector = Detector()
    for threshold in (1, 3, 1):
        detector.threshold = threshold
        assert detector.count(X) == 5 - threshold
        assert_same_bits(detector.passing(X), threshold < X)


def test_a_class_as_an_argument():
    class Settings:
        gain = 1

    scaled = sk.jit(lambda x, settings: x * settings.gain)
    scaled(X, Settings)
    Settings.gain = 2
    assert_same_bits(scaled(X, Settings), X * 2)


@pytest.mark.parametrize("shapeless", [False, True])
def test_every_kind_of_call_notices(shapeless):
    gain = np.ones(3, np.float32)
    jitted = sk.jit(lambda x: x * gain, shapeless=shapeless)

    def retained():
        with sk.trace.RetainGraph():
            return jitted(X)

    calls = [lambda: jitted(X), lambda: jitted(x=X), lambda: jitted(X, out=X.copy()), retained]
    for value in (1, 2):
        gain[:] = value
        assert_same_bits(jitted(X[:value]), X[:value] * value)
        for call in calls:
            assert_same_bits(call(), X * value)


def test_a_change_while_tracing_is_noticed():
    settings = types.SimpleNamespace(gain=1)
    # As another thread might, just after the function has read the value.
    change = functools.partial(setattr, settings, "gain", 2)
    jitted = sk.jit(lambda x: (x * settings.gain, change())[0])
    assert_same_bits(jitted(X), X)
    assert_same_bits(jitted(X), X * 2)


def test_state_that_is_kept_in_an_attribute_is_an_error():
    state = types.SimpleNamespace(mean=0.0)

    @sk.jit
    def smoothed(x):
        state.mean = 0.9 * state.mean + 0.1 * x
        return state.mean

    smoothed(X)
    with pytest.raises(sk.KernelError, match="pass it as an argument"):
        smoothed(X)


def test_a_pipeline_stays_frozen():
    gain = np.ones(3, np.float32)
    jitted = sk.jit(lambda x: x * gain)
    pipeline = jitted.plan(X)
    gain[:] = 2
    assert_same_bits(pipeline.run(X)["output"], X)
    assert_same_bits(jitted.plan(X).run(X)["output"], X * 2)


def test_a_pytorch_tensor_is_watched():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(3, 3)
    jitted = sk.jit(lambda x: x + layer.bias.detach().numpy())
    for value in (1, 2):
        layer.bias.data.fill_(value)
        assert_same_bits(jitted(X), X + value)


@pytest.mark.parametrize(
    "read",
    [
        lambda model: model[0].bias,
        lambda model: model.state_dict()["0.bias"],
        lambda model: [*model.parameters()][1],
        lambda model: model(model[0].weight[0] * 0),
    ],
)
def test_what_pytorch_reads_from_a_module_is_watched(read):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(3, 3))
    jitted = sk.jit(lambda x: x + read(model).detach().numpy())
    for value in (1, 2):
        model[0].bias.data.fill_(value)
        assert_same_bits(jitted(X), X + value)


def test_a_pillow_image_is_watched():
    image = pytest.importorskip("PIL.Image").new("L", (3, 2))
    jitted = sk.jit(lambda x: x + np.asarray(image))
    for value in (1, 2):
        image.paste(value, (0, 0, 3, 2))
        assert_same_bits(jitted(X), X + value)


def test_too_much_to_watch_is_searched_once_and_traced_every_time(monkeypatch):
    rows, searches, watch = [[1] for _ in range(200_000)], [], jitting.watch
    monkeypatch.setattr(jitting, "watch", lambda *given: searches.append(given) or watch(*given))
    jitted = sk.jit(lambda x: x * rows[-x.ndim][0])
    for value in (1, 2):
        rows[-2][0] = value
        assert_same_bits(jitted(X), X * value)
    assert len(searches) == 1


def test_a_tuple_that_shares_its_parts_is_walked_once():
    tree = (1,)
    for _ in range(99):
        tree = (tree, tree)
    assert_same_bits(sk.jit(lambda x: x * len(tree))(X), X * 2)


def test_an_unknown_instruction_traces_every_call(program, monkeypatch):
    monkeypatch.delitem(reads._OPS, "LOAD_GLOBAL")
    jitted = sk.jit(program("def f(x): return x * never_read_before\nnever_read_before = 1"))
    jitted(X)
    program("never_read_before = 2")
    assert_same_bits(jitted(X), X * 2)


@pytest.mark.parametrize(
    "read",
    [
        "importlib.import_module('settings').t",
        "import_module('settings').t",
        "__import__('settings').t",
        "scaled(1, 1)",
        "scaled.outer(1, 1)",
    ],
)
def test_what_hides_its_reads_is_traced_every_time(program, monkeypatch, read):
    settings = types.ModuleType("settings")
    monkeypatch.setitem(sys.modules, "settings", settings)
    source = f"""
import importlib, settings
from importlib import import_module
scaled = np.frompyfunc(lambda *_: settings.t, 2, 1)
def f(x): return x * {read}
"""
    jitted = sk.jit(program(source))
    for value in (1, 2):
        settings.t = value
        assert_same_bits(jitted(X), X * value)
