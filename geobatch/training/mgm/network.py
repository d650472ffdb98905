"""The transformer. It has no position embedding: a tile's entities are sorted by class."""

from geobatch.training.pytorch import nn, torch

WIDTH, HEADS, LAYERS, HIDDEN = 128, 4, 4, 512


class TransformerBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before_attention, self.before_hidden = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query_key, self.value = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.hidden = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, WIDTH))

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        """Without a mask, each entity attends only to itself."""
        normal = self.before_attention(x)
        seen = self.value(normal)
        if mask is not None:
            parts = (*self.query_key(normal).chunk(2, dim=-1), seen)
            query, key, value = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
            seen = nn.functional.scaled_dot_product_attention(
                query, key, value, attn_mask=mask[:, None, None]
            )
            seen = seen.transpose(1, 2).flatten(2)
        x = x + self.mix(seen)
        out: torch.Tensor = x + self.hidden(self.before_hidden(x))
        return out


class Transformer(nn.Module):
    def __init__(self, *, classes: int, points: int, attention: bool) -> None:
        super().__init__()
        self.classes, self.attention = classes, attention
        self.embed = nn.Linear(classes + points, WIDTH)
        # An entity has only a few large inputs, where PyTorch's default expects all to be.
        nn.init.normal_(self.embed.weight, std=0.2)
        self.blocks = nn.ModuleList(TransformerBlock() for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, classes)

    def forward(
        self, label: torch.Tensor, mpp: torch.Tensor, mask: torch.Tensor, wanted: torch.Tensor
    ) -> torch.Tensor:
        """Return a vector for each `wanted` entity. A label of -1 gives a class of all zeros."""
        one_hot = label[..., None] == torch.arange(self.classes, device=label.device)
        # The tiny values of far points would turn subnormal, and stall a CPU's matrix products.
        x = torch.cat([one_hot, nn.functional.threshold(mpp.float(), 1e-6, 0)], dim=-1)
        x = self.embed(x if self.attention else x[wanted])
        for block in self.blocks:
            x = block(x, mask if self.attention else None)
        out: torch.Tensor = self.norm(x[wanted] if self.attention else x)
        return out
