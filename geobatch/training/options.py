"""The options of batches and training, declared where the commands' help needs no PyTorch."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from geobatch.encoders import AnyEncoder
from geobatch.readers.options import ColumnName
from geobatch.settings import Settings
from geobatch.training.examples import Target
from geobatch.training.splits import BlockKm, BufferKm, Part, Seed, Split

Head = Literal["linear", "siren", "fcnet"]
LearningRate = Annotated[float, Field(gt=0, le=1)]
Device = Annotated[
    str, Field(pattern=r"^(cpu|cuda(:[0-9]{1,2})?)$", description="cpu, cuda or cuda:1.")
]
_Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class BatchOptions(Settings, title="Batches"):
    batch_size: int = Field(default=256, ge=1, description="Items in a batch.")
    variables: _Names | None = Field(default=None, description="Default: every feature.")
    part: Part | None = Field(default=None, description="train, validation or test. Default: all.")
    split: Split = Field(default=Split(), description="The blocks that make up each part.")
    shuffle: bool = Field(default=True, description="If false, the order is that of storage.")
    seed: int = Field(default=0, ge=0, description="With the epoch's number, decides the order.")
    one_hot: bool = Field(default=False, description="Expand ids into float32 one-hot vectors.")
    patch: int | None = Field(default=None, ge=1, description="A patch's side in cells.")
    stride: int | None = Field(default=None, ge=1, description="Cells from patch to patch.")
    min_valid: float = Field(default=1, gt=0, le=1, description="A patch's share of valid cells.")
    max_entities: int | None = Field(
        default=None, ge=1, description="A larger tile gives a new random subset in each epoch."
    )
    window_mib: float = Field(default=64, gt=0, description="How much is shuffled at a time.")
    rank: int = Field(default=0, ge=0, description="This process, in distributed training.")
    world_size: int = Field(default=1, ge=1, description="How many such processes there are.")


class MgmOptions(Settings, title="train mgm"):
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


class LocationOptions(Target, title="train location"):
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


class CompareOptions(Target, title="compare"):
    model: Literal["linear", "trees"] = Field(
        default="linear",
        description="linear ranks each encoder alone. trees adds features to the other columns.",
    )
    encoders: tuple[AnyEncoder, ...] = Field(
        default=(), description="Default: those that suit the model and the data's extent."
    )
    keep: tuple[ColumnName, ...] | None = Field(
        default=None, description="The other columns that trees may use. Default: all."
    )
    folds: int = Field(default=5, ge=3, le=20, description="Folds of the cross-validation.")
    block_km: BlockKm = None
    buffer_km: BufferKm = 0
    max_rows: int | None = Field(
        default=None,
        ge=100,
        description="A larger table is sampled. Default: 50,000, or 10,000 for classes.",
    )
    seed: Seed = Field(default=0, description="Picks the folds and the sample.")
