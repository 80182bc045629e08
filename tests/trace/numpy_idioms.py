"""NumPy as people write it, a line each. Every line must mean under `jit` what it means in NumPy.

`x` and `z` are float32 (6, 8), `h` is `x` with NaN and infinities, `u` is uint8 (6, 8, 3), `i` has
four row numbers and `W` is float32 (8, 4). A line's last statement is its result.
"""

ELEMENTWISE = """
np.round(x), x.round(2), np.around(x * 100, -1), np.round(u), np.round(i * 7, -1), round(x[0, 0], 1)
np.sin(x), np.cos(x), np.tan(x), np.arctan2(x, x + 1), np.hypot(x, z), np.degrees(x), np.radians(x)
np.nan_to_num(h), np.nan_to_num(h, nan=1, posinf=2, neginf=-2), np.isposinf(h), np.isneginf(h)
np.clip(u.astype(np.int8), None, 255), u.clip(-5), x.clip(min=0), np.clip(x, a_min=0, a_max=None)
np.isclose(h, x), np.isclose(h, h, equal_nan=True), np.isclose(u, 7, atol=50), np.allclose(x, x)
np.select([x > 1, x > 0], [x, z], default=-1), np.where(x > 0, 1, 0), np.fix(x), *np.modf(h)
*divmod(u, 7), np.float_power(u, 2), np.heaviside(h, 0.5), np.sinc(x), np.polyval(x[0, :3], z)
np.add(u, u, dtype=np.int32), np.subtract.outer(x[0], z[1]), x.real, np.array_equal(x, z)
np.divide(x, z, out=np.zeros_like(x), where=z > 0), x.astype(int), x.astype("f8", order="C")
np.packbits(u > 99, 1, "little"), np.packbits(x[:, :7] > 0), x[:2, :2] * [x[0, 0], z[0, 0]], np.result_type(x, u).itemsize * x
"""

SHAPES = """
np.expand_dims(x, 0), np.expand_dims(x, (0, -1)), x[None].squeeze(0), np.squeeze(x[:1, None])
x.swapaxes(0, 1), np.moveaxis(u, [0, 1], [-1, 0]), np.rollaxis(u, 2), np.transpose(u, axes=(1, 2, 0))
np.flip(x, 1), np.flip(u), np.flipud(x), np.fliplr(x), *(np.rot90(u, k) for k in range(-1, 4))
*np.split(x, 2, 1), *np.array_split(x, 3, 1), *np.split(x, [1, 4]), *np.hsplit(x, 2), *np.dsplit(u, 3)
*np.vsplit(x, 2), *np.atleast_1d(x[0, 0], x), np.atleast_2d(x[0]), *np.atleast_3d(x[0], x)
np.broadcast_to(x[0], (6, 8)), *np.broadcast_arrays(x[0], x[:, :1]), x * np.shape(x)[0] * np.ndim(x)
x.reshape(4, 12, order="F"), np.reshape(x, (-1, 4)), x.flatten("F"), np.ravel(x), x * x.nbytes
u.view(np.int8), x.view(np.int32), x.T.view(np.uint32), x.view(np.uint8), x.copy(), np.copy(x)
np.diagonal(x), x.diagonal(3), np.diagonal(u, -2), np.diag(x), np.diag(i, 1), np.diag(i, -2), x.trace()
sliding_window_view(x, 3, axis=1), sliding_window_view(x.T, (2, 3))[::2, ::2].max((2, 3))
a, b, c = u.T; [row * len(x) for row in x][1], a, b, c
"""

JOINING = """
np.stack([x, x], -1), np.hstack([x, z]), np.vstack([x, z[0]]), np.dstack([x, z]), np.hstack([i, 3])
np.column_stack([x[:, 0], x[:, 1], z]), np.concatenate((x, x), axis=None), np.concatenate(u, 1)
np.append(x, z), np.append(x, z, axis=0), np.insert(x, 1, 5, axis=1), np.insert(x, -1, z[0], 0)
np.delete(x, [1, 3], 1), np.delete(x, 2), np.delete(x, i, 0), np.insert(i, 0, [7, 8])
np.roll(x, 1, 1), np.roll(x, -11), np.roll(u, (1, 2), (0, 1)), np.roll(x, i[0], 0), np.fft.fftshift(x)
np.tile(x, (2, 1)), np.tile(i, (5, 6)), np.tile(x, 0), np.repeat(x, 2, 0), x.repeat(3), i.repeat([1, 0, 2, 1])
np.pad(x, 1, constant_values=3), np.pad(x, ((0, 1), (2, 0)), "edge"), np.pad(x, 2, constant_values=(1, 2))
np.pad(x, (1, 9), "reflect"), np.pad(i, 2, "symmetric"), np.pad(i, (0, 3), mode="wrap"), np.pad(x > 0, 1)
"""

NEW_ARRAYS = """
np.full_like(x, 2), np.zeros_like(u, np.float32), np.ones_like(x, shape=(2, 3)), np.full_like(u, x[0, 0] > 0)
np.zeros((2, 3), like=x), np.ones(2, bool, like=x), np.full(3, 7, like=x), np.array([x[0, 0], x[1, 1]], like=x)
*np.meshgrid(x[0], i), *np.meshgrid(i, np.arange(3), x[0], indexing="ij"), np.asarray(x, "f8", like=x)
np.linspace(x.min(), x.max(), 5, dtype="f4"), np.linspace(0, i[0], 4, endpoint=False)
np.triu(x), np.tril(x, -1), np.triu(u > 9, 1), np.triu(i), x + np.arange(8), x * np.indices(x.shape)[0]
"""

SELECTING = """
*np.nonzero(x > 0), *np.where(u > 200), np.argwhere(x > 0), x[x > 0], x[x[:, 0] > 0], *x.nonzero()
x[i], x[i, i], u[..., [2, 1, 0]], u[i, :, 0], u[i[:, None], i, 1:], x[np.ix_(i, i)], x[[i[0], i[1]]]
np.take(x, i, 0), x.take(i), x.take(i * 9, 1, mode="clip"), np.take(x, -i * 9, 1, mode="wrap")
np.take_along_axis(x, x.argmax(1)[:, None], 1), np.take_along_axis(x, -i[None], axis=1)
*np.unravel_index(x.argmax(), x.shape), *np.unravel_index(i, (2, 2, 2)), np.ravel_multi_index((i, i), (6, 8))
np.choose(i % 2, [i, 9]), np.compress(x[:, 0] > 0, x, 0), x.compress(x[0] > 0, 1).T, np.extract(x > 0, z)
"""

REDUCTIONS = """
x.sum(1, dtype=np.float32), np.sum(u, (0, 1), np.uint8), x.sum(where=z > 0, initial=3), np.prod(i)
x.max(1, initial=0), np.amin(x, axis=0, keepdims=True), x[:0].max(0, initial=-1), np.ptp(x)
np.any(x > 0, 1), (x > 0).all(), np.all(u, axis=(0, 2)), x[:0].any(), np.count_nonzero(x > 0)
np.nanmax(h, 1), np.nanmin(h), np.nansum(h[:, :5], 0), np.nanargmax(h, 1), np.nancumsum(h[0])
np.cumsum(x, 1), u.cumsum(), np.cumprod(x, axis=0), (x > 0).cumsum(0, dtype=np.int32)
np.maximum.reduce(x, 1), np.add.reduce(x), np.maximum.accumulate(x, 1), np.logical_and.reduce(x > -1)
np.logaddexp.reduce(x, axis=1), np.logical_or.accumulate(x > 1), np.logaddexp.accumulate(x)
np.diff(x), np.diff(u, 2, 0), np.diff(x > 0), np.diff(i, prepend=-1), np.diff(x, axis=0, append=z[:1])
*np.gradient(x), np.gradient(u, 0.5, axis=1), np.ediff1d(i, to_begin=9)
"""

STATISTICS = """
x.mean(1), np.mean(u, (0, 1)), (x > 0).mean(), x.astype("f2").mean(0), x.mean(where=z > 0), i.mean()
x.std(), x.var(1, keepdims=True), np.std(u, 0, ddof=1), u.var(dtype=np.float32)
np.nanmean(h[:, :5], 0), np.nanstd(h[:, :5]), np.average(x, 0, abs(z[:, 0])), np.average(x, weights=u[..., 0])
np.linalg.norm(x, axis=1), np.linalg.norm(u), *(np.linalg.norm(x, k, 0, True) for k in (0, 1, 3, np.inf))
np.cov(x), np.cov(x[0], z[0], bias=True), np.corrcoef(x, rowvar=False)
y = np.zeros(1000, like=x); np.add.at(y, i * -100, 1); y
y = x * 1; np.subtract.at(y, (slice(None), i), 2); np.add.at(y, x > 0, 1); np.minimum.at(y, i, h[:4]); y
y = u * 1; np.add.at(y, [0, 0], u[1]); np.maximum.at(y, i, 99); y
*np.histogram(x, 40), *np.histogram(x[:0], 4), np.histogram(x, 3, weights=z)[0], np.bincount(x[0] > 0, z[0])
np.select([x > 1, x > 0], [x, 2], -1), np.choose(i % 2, [u[0, :4, 0], 5]), np.take(x, [], 0), np.argwhere(x[0, 0] > 0)
np.quantile(u, [0, 1]), np.quantile(x, abs(x[0, 0])), np.nanmean(h, where=z > 0), *np.unravel_index(i, 6)
y = x * 1; np.fill_diagonal(y, z); np.fill_diagonal(y.T[2:], x[:3, 0]); np.putmask(y, x > 1, [1, 2]); y
y = x * 1; np.clip(y, 0, 1, y); y.round(1, y); y
y = np.eye(3); y[:2, 2] = x[0, :2]; y, np.identity(6)[i]
np.bincount(i, minlength=9), np.bincount(u.ravel()), np.bincount(x.argmax(1), z[:, 0]), np.bincount(i, minlength=600)
*np.histogram(u, 8, (0, 256)), *np.histogram(x, [-1, 0, 2], density=True), np.histogram(x, 4)[0]
"""

ORDER = """
np.sort(x), np.argsort(-x[0], kind="stable")[:3], np.sort(h, axis=None), np.partition(x, 3)[:, 3]
np.sort(np.argpartition(x, -3, axis=1)[:, -3:]), np.argsort(u // 64, axis=None, kind="stable")[::-1][:7]
s = np.argsort(np.round(h).ravel(), kind="stable"); s[:2], s[-3:], np.sort(h.ravel())[-1], np.sort(u, None)[1]
np.median(x), np.median(u, axis=(0, 1)), np.median(h, 0, keepdims=True), np.nanmedian(h, axis=0), np.median(i[:3])
np.percentile(u, [2, 98]), np.quantile(u, 0.3, axis=1), np.percentile(u, 40, method="lower")
np.percentile(x, 90).astype("f4"), np.nanpercentile(h[:, :5], [50], 1).astype("f4"), np.quantile(u, i / 6)
np.searchsorted(np.sort(z[0]), h), np.sort(h, None).searchsorted(h, "right"), np.digitize(x, [1, 0, -1])
np.interp(h, [-1, 0, 2], [5, 3, 4]), np.interp(x, np.sort(z, None), x.ravel(), left=0), np.digitize(u, [9, 99], True)
np.lexsort((x[0], u[0, :, 0] // 99)), np.isin(u, [1, 2, 200]), np.isin(u, u[0], invert=True), np.isin(np.arange(6), i)
*np.unique(u.ravel() // 32, True, True, True), np.unique(np.round(h))
"""

PRODUCTS = """
np.dot(x, W), x.dot(W[:, 0]), np.matmul(x, W), np.outer(x[0], x[1]), np.inner(x, z), np.vdot(x, z)
np.tensordot(x, u, 2), np.tensordot(W, u, ([0], [1])), np.dot(x, u), np.kron(x, np.ones((2, 2), "f4"))
np.einsum("ij,jk->ik", x, W), np.einsum("ij,ij->i", x, z), np.einsum("ij->", x), np.einsum("ij,kj", x, z)
np.einsum("...c,c", u, x[0, :3]), np.einsum("hwc,wk,hw->kc", u, W, x), np.einsum("hwc->chw", u)
np.cross(x[:, :3], z[0, :3]), np.cross(x[:3], z[:3], axis=0), np.convolve(x.ravel(), z[:3].ravel(), "same")
*(f(*v, mode) for f in (np.convolve, np.correlate) for mode in ("full", "same", "valid") for v in [(x[0], i), (i, x[0])])
"""

ASSIGNMENT = """
y = x * 2; y[:, 0] = 0; y[:, [0, 2]] -= 3; y[..., :2] /= 2; y[-1, 1:-1:2] = z[0, :3]; y
y = x * 2; y[y < 0] = 0; y[z[:, 0] > 0, 1:3] = [5, 6]; y[:, z[0] > 0] = z[:, :1]; y
y = np.empty_like(x); y[:, :4] = x[:, 4:]; y[:, 4:] = 1; y[::-1, None, 0] = z[:, :1]; y
y = x * 2; np.clip(y, 0, 1, out=y); np.maximum(y[0], z[0], out=y[1]); np.sum(x, 0, out=y[2]); y
y = x.copy(); m = z > 0; y[m] = np.exp(z[m]) + 1; y[~m] *= 2; y[m[:, 0]] += x[0]; y
y = x.copy(); m = z[:, 0] > 0; y[m] = x[m][::-1]; y[z < 0] = np.cumsum(x[z < 0]); y
y = u.copy(); y[i] = 7; y[i, -i] = u[0, :4]; y[i, :, i % 3] = u[:4, :, 0]; y[x > 0, 1] = 3.7; y
y = x.copy(); y[np.arange(6), x.argmax(1)] = -1; y[x.argmax(0)[0]][2:] = 9; y[np.nonzero(z > 1)] = 4; y
y = x.flatten(); y[::2] = z[:3].ravel(); y[[5, 5, -1]] = [1, 2, 3]; y[np.arange(48) % 5 == 0] = 0; y
y = x * 1; column, rows = y[:, 0], y.T[1:]; column *= 10; rows[0] = 3; y += 1; y, column, rows
y = x * 1; flat = y.reshape(-1); flat[3:20] = 0; a, b = np.split(y, 2); a += b; np.flip(y)[0] = 8; y, flat
y = x * 1; kept, other = y.copy(), y[[0, 1]]; y[0], y[1] = y[1].copy(), y[0].copy(); y[1:] += y[:-1]; y, kept, other
y = (x.T * 1).reshape(-1, 4); y[:, 0] = 0; s = t = x.sum(); s += 1; y, s, t
y = x * 1; y.sort(0); y[0].fill(2); np.fill_diagonal(y, 0); np.copyto(y, 5, where=z > 1); np.putmask(y, z < -1, x); y
y = x * 1; np.put_along_axis(y, x.argmin(1)[:, None], 9, 1); np.put(y, i, 3); y.view(np.int32)[0] = 0; y
y = x * 1; np.add.at(y, i, z[:4]); np.maximum.at(y, (i, -i), 1); np.einsum("ij->ji", y)[0] = 0; y
y, w = np.zeros_like(x), np.stack([x, z], -1); y.ravel()[i] = 1; w.reshape(-1)[5:] = 0; y, w
y = np.zeros((6, 2), like=x); y[:, 0] = x[:, 1]; y[None].squeeze(0)[2] += i[:2]; y
"""

# Each is also run where `y` has no rows, unless NumPy refuses that.
VARYING = """
y = i[i > x[0, 0]]; y[1:][1:] + y[2:], y[1:-1] - y[:-2], y[np.diff(y, prepend=-1) != 0]
y = i[i > x[0, 0]]; y[np.concatenate([[True], y[1:] != y[:-1]])], np.unique(y), np.bincount(y, minlength=6)
y = i[i > x[0, 0]]; keep = np.ones_like(y, bool); keep[1:] = y[1:] != y[:-1]; y[keep], np.isin(i, y)
y = z[z[:, 0] > x[0, 0]]; y.mean(0), y.sum(0) / len(y), y.std(), np.median(y[:, 0]), y.max(0, initial=0), (y > 0).any(0)
y = z[z[:, 0] > x[0, 0]]; y[:, [0, 2]] *= 2; y[:, 1::2] = y[:, 1::2].clip(0, 1); y[y < 0] = 0; y
y = z[z[:, 0] > x[0, 0]]; np.hstack([y, y[:, :1]]), np.column_stack([y[:, 0], y[:, 1]]), np.repeat(y, 2, 0), np.roll(y, 1, 0)
y = z[z[:, 0] > x[0, 0]]; np.tile(y[:, 0], 6), np.tile(y, (5, 2)), np.tile(y.T, 7).T, np.tile(y[:, 0], 0)
y = z[z[:, 0] > x[0, 0]]; np.linalg.norm(y, axis=1), np.pad(y, 1), np.einsum("ij,jk->ik", y, W), np.searchsorted(np.sort(y[:, 0]), x)
y = z[z[:, 0] > x[0, 0]]; np.pad(y, ((0, 1), (2, 0))), y[:, :0, None], np.stack([y[:, :0]] * 2, 1), y[:, :0].reshape(len(y), 0, 3)
y = z[z[:, 0] > x[0, 0]]; np.percentile(y[:, 1], [25, 50]), np.take_along_axis(y, y.argmax(1)[:, None], 1)
y = z[z[:, 0] > x[0, 0]]; y[y[:, 1].argmax()] = 0; y[0, 0] = 1; y[::2] += 1; y
"""

FIXED = [ELEMENTWISE, SHAPES, JOINING, NEW_ARRAYS, SELECTING, REDUCTIONS]
FIXED += [STATISTICS, ORDER, PRODUCTS, ASSIGNMENT]
