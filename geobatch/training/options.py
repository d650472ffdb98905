"""The options of the commands, declared where their help needs no PyTorch."""

from typing import Annotated, Literal

from pydantic import Field

from geobatch.encoders import AnyEncoder
from geobatch.settings import Settings
from geobatch.training.examples import Target
from geobatch.training.splits import BlockKm, Seed

Head = Literal["linear", "siren", "fcnet"]
LearningRate = Annotated[float, Field(gt=0, le=1)]
Device = Annotated[
    str, Field(pattern=r"^(cpu|cuda(:[0-9]{1,2})?)$", description="cpu, cuda or cuda:1.")
]


class MgmOptions(Settings):
    epochs: int = Field(default=30, ge=1, description="Passes over the training tiles.")
    masking: Literal["inverse", "uniform"] = Field(
        default="inverse",
        description="Draw the hidden entities by inverse class frequency (inverse), or uniform.",
    )
    attention: bool = Field(
        default=True, description="Without it, an entity is judged by its own shape alone."
    )
    max_entities: int = Field(
        default=128, ge=1, le=4096, description="A larger tile gives a random subset each time."
    )
    batch_size: int = Field(default=16, ge=1, description="Tiles in a step.")
    learning_rate: LearningRate = Field(default=1e-3, description="AdamW's, at its peak.")
    seed: Seed = Field(default=0, description="For weights, order and masks.")
    device: Device = "cpu"

    @classmethod
    def label(cls) -> str:
        return "train mgm"


class LocationOptions(Target):
    encoder: AnyEncoder | None = Field(
        default=None,
        description="The position encoder. Default: harmonics, or space2vec_theory for a region.",
    )
    head: Head = Field(default="siren", description="linear, siren or fcnet.")
    width: int = Field(default=256, ge=1, le=8192, description="Units in a hidden layer.")
    depth: int | None = Field(
        default=None, ge=1, le=64, description="siren's layers (3), or fcnet's blocks (4)."
    )
    steps: int = Field(default=5000, ge=1, description="The most steps; validation stops sooner.")
    batch_size: int = Field(default=256, ge=1, description="Rows in a step.")
    learning_rate: LearningRate = Field(default=3e-3, description="AdamW's.")
    seed: Seed = Field(default=0, description="For the weights and the order.")
    device: Device = "cpu"

    @classmethod
    def label(cls) -> str:
        return "train location"


class CompareOptions(Target):
    encoders: tuple[AnyEncoder, ...] = Field(
        default=(), description="Default: about 30, with scales that suit the data's extent."
    )
    folds: int = Field(default=5, ge=3, le=20, description="Folds of the cross-validation.")
    block_km: BlockKm = None
    max_rows: int | None = Field(
        default=None,
        ge=100,
        description="A larger table is sampled. Default: 50,000, or 10,000 for classes.",
    )
    seed: Seed = Field(default=0, description="Picks the folds and the sample.")

    @classmethod
    def label(cls) -> str:
        return "compare"
