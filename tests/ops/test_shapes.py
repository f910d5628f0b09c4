"""Rearranging, indexing and creating tensors, and arithmetic on sizes."""

import pytest

from tests.ops.harness import case, check, check_constants, constant_modes, floats, ints, traced_modes

EXACT = "static dynamic constant"
CASES = {
    "rearranging": case(
        """
        x.view(x.size(0), -1), x.reshape(-1), x.reshape((-1, 2, x.shape[-1]))
        x.flatten(1), x.flatten(), x.flatten(1, 2)
        x.unflatten(1, (2, -1)), x.view_as(x), x.flatten(2).reshape_as(x), torch.reshape(x, shape=(-1,))
        x.permute(0, 2, 3, 1), x.permute((3, 0, -2, 1)), x.transpose(1, -1), x.mT
        x[0, 0].T, x[0, 0].t(), x.movedim(1, -1)
        x.unsqueeze(0), x.unsqueeze(-1), x[:, :1].squeeze(1)
        x.squeeze(1), x[:1, :1].squeeze(), x[:1, :1].squeeze((0, 1))
        v.expand(x.shape[0], 3, -1), v.expand_as(x.transpose(1, 3))
        x[:, :1].expand(-1, 5, -1, -1), v.broadcast_to((2, 4))
        x.repeat(1, 2, 1, 2), v.repeat(x.shape[0], 2), v.tile((2,)), x.tile(2, 1), x.repeat_interleave(2, 2)
        v.repeat_interleave(3), torch.broadcast_tensors(x, v[:, None, None])
        torch.cat([x, x * 2], 1), torch.cat((x, x[:, :, :2]), dim=-2), torch.stack([x, -x]), torch.stack([x, x], -1)
        torch.cat([torch.ones(1, 4).expand(x.shape[0], -1), x[:, :, 0, 0]], 1), torch.cat([x[:, :0], x], 1)
        x.split(3, 1), x.split([1, 3], 1), x.chunk(2, 1), x.chunk(3, 1), x.chunk(2, -1), x.unbind(1)
        x.split([2, x.shape[2] - 2], 2), x.narrow(2, 1, 3), x.narrow(-1, -2, 2), x.select(2, -1)
        x.flip(2), x.flip([1, 3]), torch.flip(x, dims=(0,)), x.roll(1, 1), torch.roll(x, (-2, 3), (2, 3)), x.roll(5)
        torch.meshgrid(v, x[0, 0, 0], indexing="ij"), torch.meshgrid([v, x[0, 0, 0]], indexing="xy")
        x.tensor_split(3, 1), x.tensor_split([1, -2], -1), x.tensor_split(2, 2)
        x.diagonal(0, 2, 3), x.diagonal(1, 1, -1)
        torch.hstack([v, v]), torch.hstack([x, x]), torch.vstack([v, v]), x.diagonal(-2, -1, 2), x.expand(size=x.shape)
        x.triu(), x.tril(-1), x.triu(2), (x > 0).tril(), (x > 0).flip(2), (x > 0).transpose(0, 1), (x > 0)[:, 1:]
        """,
        x=floats("b", 4, "h", "w"), v=floats(4),
    ),
    "indexing": case(
        """
        x[0], x[-1], x[1, 2], x[..., 0], x[..., -1]
        x[:, None], x[None, ..., None], x[0, 0, 0, 0], x[...], x[:, 1, None]
        x[:, -3:-1], x[:, :, -3:-1], x[..., 1:], x[..., :-2], x[..., ::2], x[..., 1::3], x[:, :, 2:100], x[:, :, -100:3]
        x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :], x[:, :, x.shape[2] - 1], x[:, :, -x.shape[0] :]
        x[:, [2, 0]], x[:, :, [-1, 1]], x[:, [0, 1], [2, 3]], x[:, [0, 1], :, [2, 3]], x[0, :, [1, 2]], x[:, [[0], [3]]]
        x[:, i], x[:, i[0]], x[:, i[0, 0]], x[:, i - 4], x[:, i.int()], x[torch.arange(x.shape[0]), i[:, 0]]
        x[torch.arange(x.shape[0])[:, None], :, i], x[:, torch.tensor([True, False, True, True])]
        x[:, np.array([1, 1])]
        torch.arange(8.0).view(4, 2)[i], F.embedding(i, torch.eye(4)), F.one_hot(i, 4), i[:, ::2], i[..., [0]]
        x.index_select(1, i[0]), x.index_select(-1, torch.tensor([3, 0])), x.gather(1, i[:, :, None, None])
        x.flatten(2).gather(1, i[..., None].expand(-1, -1, 5)), torch.gather(i, 1, i % 3)
        x.take_along_dim(i[:, :, None, None], 1), torch.take_along_dim(x[:1], i[:, None, :, None], 2)
        x.take_along_dim(i)
        x[:, :, 0, 0].scatter(1, i[:, :1], 5.0), x[:, :, 0, 0].scatter(1, i[:, :1], x[:, :, 1, 1])
        """,
        x=floats("b", 4, "h", "w"), i=ints("b", 3, low=0, high=4),
    ),
    "in_place": case(
        """
        x += 1; x *= y; x -= 2; x /= 4; x
        z = x; z.add_(y).mul_(2).clamp_(-1, 1); x, z
        z = x.clone(); z.relu_(); x, z
        F.relu(x, inplace=True); F.hardtanh(x, 0.0, 0.5, True); x
        x[:, 0] = 1; x[:, 1:3] = y[:, :2]; x[..., -1] = x[..., 0]; x
        x[:, ::2] = 0; x[..., 1::2] = y[..., 1::2]; x
        x[:, [0, 2]] = y[:, :2]; x[:, [1], 2] = 7; x
        x[x < 0] = 0; x[x[..., 0] > 1] = 2; x
        x[:, :2] += 1; x[..., 2:] *= y[..., 2:]; x[0] -= x[1]; x[:, [0, 3]] *= 2; x
        x.masked_fill_(y > 0, 2.0); x.copy_(x + y); x
        x.zero_(); y.fill_(3); x, y
        z = torch.zeros(x.shape[0], 6, x.shape[2]); z[:, 1:5] = x; z
        z = torch.zeros_like(x); z[:, 0] = y[:, 3]; z += x; z
        z = x.new_zeros((4, 3)); z[1:, 0] = x[0, 1:, 0]; z
        k = x > 0; k &= y > 0; k |= x < -1; k[:, 0] = True; k
        q, k = x.chunk(2, 1); q *= 2; q, k, x
        a, b, c, d = x.unbind(1); a *= 2; c.sigmoid_(); a + b + c + d, x
        x[..., 0].sigmoid_(); x[:, 1:3].clamp_(min=0); x
        z = x[:, 1:]; z[:, 0] = 5; z[:, 1:].mul_(2); x, z
        z = x[:, 0]; x += 1; z
        z = x.view(x.shape[0], -1); z[:, 3] = 9; x
        z = x.transpose(1, 2); z[:, 0] += 1; z.mul_(2); x, z
        z = x.unflatten(1, (2, 2)); x.relu_(); z
        x.data.mul_(2); x.detach().add_(1); x[None].neg_(); x
        z = x.transpose(1, 2).contiguous(); z += 1; z = z.flatten(1); z[:, 0] = 2; z
        a, b = x.chunk(2, 1); c = x[:, 1:3]; a += 1; b *= c.clone(); c -= 1; a, b, c, x
        z = x[:, :1].expand(-1, 3, -1); x *= 2; w = x[0]; x.unsqueeze_(0); w += 1; z, x
        z = torch.zeros(4, 4); w = z[1]; w += x[0, :, 0]; z[:, 0] += 1; z, w
        z = x.unsqueeze_(0); x.squeeze_(0).transpose_(1, 2); x, z
        """,
        x=floats("b", 4, "w"), y=floats("b", 4, "w"),
    ),
    "creation": case(
        """
        torch.zeros(2, 3) + x[0, 0], torch.ones(x.shape), torch.full((x.shape[0], 2), 7), torch.full(x.shape, 0.5)
        torch.zeros_like(x), torch.ones_like(x, dtype=torch.bool)
        torch.full_like(x, 3), torch.zeros(x.shape[0], dtype=torch.long)
        x.new_zeros(x.shape[0], 2), x.new_ones((3,)), x.new_full((2, x.size(1)), 4), x.new_tensor([1, 2])
        torch.arange(x.shape[1]), torch.arange(2, x.shape[1], 2), torch.arange(x.shape[1] - 1, -1, -1), torch.arange(5)
        torch.arange(x.shape[1], dtype=x.dtype, device=x.device), torch.arange(0.0, x.shape[1])
        torch.arange(0, 1, 0.25)
        torch.arange(0.5, x.shape[1]), torch.arange(0, x.shape[1], 0.5), torch.arange(end=x.shape[0])
        torch.linspace(-1, 1, x.shape[1]), torch.linspace(0, x.shape[1] - 1, x.shape[1]), torch.linspace(0, 1, 4)
        torch.eye(x.shape[1]), torch.eye(2, x.shape[0]), torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        torch.tensor([x.shape[0], x.shape[1]]), torch.tensor(x.shape)
        torch.tensor([[1.5, x.shape[1]]]), torch.tensor(True)
        torch.as_tensor(x), torch.Tensor([1, 2]), torch.Tensor(2, 3).fill_(1)
        torch.from_numpy(np.arange(3, dtype=np.int32)), torch.tensor([1, 2], dtype=torch.float16)
        """,
        x=floats("b", "w"), modes=EXACT,
    ),
    "sizes": case(
        """
        b, c, h, w = x.shape; x.view(b, c, h * w).transpose(1, 2).reshape(b * h, w, c)
        b, c, h, w = x.size(); x.view(b, 2, c // 2, h, w).transpose(1, 2).contiguous().view(b, -1, h, w)
        h, w = x.shape[-2:]; F.pad(x, (0, -w % 4, 0, (4 - h % 4) % 4)), x[..., : h - h % 2, : w // 3 * 3]
        h, w = x.shape[2:]; x / h, x * w**-0.5, x * (h / w)
        h, w = x.shape[2:]; x.sum() / x.numel(), x + (h * 0.5 - 1), x / math.sqrt(x.size(1))
        h = x.shape[2]; x[:, :, : math.ceil(h / 2)], x[:, :, : math.floor(h / 3)], x[:, :, : math.ceil(h * 0.75)]
        h = x.shape[2]; x[:, :, : torch.sym_int(h / 2)], x[:, :, : round(h / 4)], x[:, :, : math.trunc(h * 0.7)]
        h = x.shape[2]; F.pad(x, (0, 0, 0, (math.ceil(h / 2) - 1) * 2 + 3 - h)), x[:, :, : torch.sym_min(h, 8)]
        assert x.shape[2] > 3 and x.shape[0] != 0 and x.shape == (x * 2).shape and x.dim() == 4; x
        x.reshape(x.shape[:2] + (-1,)), x.reshape(*x.shape[:-2], -1), x.new_ones(x.shape[2:].numel()), x.shape[2] * 2
        x if x.shape[-1] >= 2 else -x, x.view(max(x.shape[0], 1), -1), x[:, :, : min(x.shape[2], 100)]
        """,
        x=floats("b", 4, "h", "w"), modes=EXACT,
    ),
    "few_axes": case(
        """
        v.softmax(0), v.log_softmax(-1), v.relu(), F.gelu(v), v.cumsum(0)
        v.argmax(), v.max(0), v.flip(0), v.sort().values
        s.softmax(0), s.relu(), s.sigmoid(), s.exp(), s.sum(0)
        s.argmax(), s.cumsum(0), s.flatten(), s.view(1, 1), s.max(0)
        s[None], s[...], s.expand(2, 3), s.repeat(2), torch.stack([s, s])
        s.squeeze(), s.unsqueeze(-1), s.t(), s.clamp(0, 1)
        F.layer_norm(v, v.shape), F.prelu(v, s[None]), F.prelu(s, s[None])
        F.normalize(v, dim=0), F.pad(v, (1, 2)), v.std()
        v[:0], v[:0].sum(), v[3:2] * 2, torch.cat([v[:0], v]), torch.cat([torch.tensor([]), v]), v[:0].view(0, 3)
        s += 1; v[0] = s; v[-1] += v[1]; s, v
        """,
        v=floats("n"), s=floats(),
    ),
}  # fmt: skip


@pytest.mark.parametrize(("case", "mode"), traced_modes(CASES))
def test_matches_torch(case, mode, runner):
    check(case, mode, runner)


@pytest.mark.parametrize("case", constant_modes(CASES))
def test_constants_match_torch(case):
    check_constants(case)
