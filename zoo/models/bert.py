"""A BERT sentence encoder. It loads the files of transformers' BertModel, as sentence-transformers publishes them."""

from functools import partial

from trtdsl import Tensor, nn
from trtdsl import functional as F

from .blocks import attend
from .spec import ModelSpec, Preprocessing
from .spelling import Respelling


class Embeddings(nn.Module):
    def __init__(self, vocab_size: int, positions: int, width: int) -> None:
        self.word_embeddings = nn.Embedding(vocab_size, width)
        self.position_embeddings = nn.Embedding(positions, width)
        self.token_type_embeddings = nn.Embedding(2, width)
        self.LayerNorm = nn.LayerNorm(width, eps=1e-12)

    def forward(self, ids: Tensor) -> Tensor:
        positions = self.position_embeddings.weight + self.token_type_embeddings.weight[0]  # a single sentence's type
        return self.LayerNorm(self.word_embeddings(ids) + positions[: ids.shape[1]])


class AddNorm(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        self.dense, self.LayerNorm = nn.Linear(inputs, width), nn.LayerNorm(width, eps=1e-12)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.LayerNorm(self.dense(x) + skip)


class Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.heads, self.attended = heads, AddNorm(width, width)
        self.intermediate, self.output = nn.Linear(width, 4 * width), AddNorm(4 * width, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.attended(attend(self.query(x), self.key(x), self.value(x), self.heads, mask), x)
        return self.output(F.gelu(self.intermediate(x)), x)


class SentenceEncoder(Respelling):
    """From token ids and a mask, both (batch, length), to the mean of the unmasked tokens' states, of length 1."""

    spellings = {
        r"\bpooler\.|\.position_ids$": None,
        r"\bencoder\.layer\.": "layers.",
        r"attention\.self\.": "",
        r"attention\.output": "attended",
        r"intermediate\.dense": "intermediate",
    }

    def __init__(self, width: int, depth: int, heads: int, vocab_size: int = 30522, positions: int = 512) -> None:
        self.embeddings = Embeddings(vocab_size, positions, width)
        self.layers = nn.ModuleList(Layer(width, heads) for _ in range(depth))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        x, mask = self.embeddings(input_ids), attention_mask != 0
        for layer in self.layers:
            x = layer(x, mask[:, None, None])
        return F.normalize((x.float() * mask[..., None]).sum(1), dim=1)  # the mean's divisor would cancel


all_minilm_l6_v2 = partial(SentenceEncoder, width=384, depth=6, heads=12)

MODELS = {
    "all_minilm_l6_v2": ModelSpec(
        all_minilm_l6_v2,
        Preprocessing(size="2:32:256"),
        weights="sentence-transformers/all-MiniLM-L6-v2",
        task="sentences",
    )
}
