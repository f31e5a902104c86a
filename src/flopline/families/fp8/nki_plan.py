"""How the NKI kernel shares a case among physical cores, and whether that fits their on-chip memory (SBUF)."""

from typing import NamedTuple

from flopline.errors import Unsupported
from flopline.families.fp8.cases import TILE_K, TILE_M, TILE_N

# A partition of SBUF has 224 KiB on Trn2, of which a kernel may use about 208. Trn3's has 256, and the same reserve
# is assumed there.
PARTITION_BYTES = {"trn2": 208 * 1024, "trn3": 240 * 1024}
MAX_SCAN_TILES = 8


class Plan(NamedTuple):
    """The kernel's arguments after its tensors. Only `tiles_k` changes the result."""

    tiles_m: int
    tiles_n: int
    tiles_k: int
    columns: int  # A core computes this many of a tile's 512 columns.
    scan_tiles: int  # One instruction finds the largest magnitude in this many tiles along k.


def plan(m: int, n: int, tiles: tuple[int, int, int], cores: int) -> Plan:
    """Split the output's blocks further if that is needed to share them out evenly.

    Rows are split first, because cores that share rows would each have to quantise them.
    """
    tiles_m, tiles_n, tiles_k = tiles
    scan_tiles = max(count for count in range(1, MAX_SCAN_TILES + 1) if tiles_k % count == 0)
    whole = Plan(tiles_m, tiles_n, tiles_k, TILE_N, scan_tiles)
    if m // (TILE_M * tiles_m) * (n // (TILE_N * tiles_n)) % cores == 0:
        return whole
    if tiles_m % cores == 0:
        return whole._replace(tiles_m=tiles_m // cores)
    if tiles_n % cores == 0:
        return whole._replace(tiles_n=tiles_n // cores)
    return whole._replace(columns=TILE_N // cores)


def partition_bytes(plan: Plan, element_bytes: int) -> int:
    """Add up what the kernel's tiles take of one partition. `element_bytes` is that of the left operand's type."""
    fp8_values = plan.tiles_k * (plan.tiles_n * plan.columns + TILE_M)  # Both operands of the tensor engine.
    totals = plan.tiles_m * plan.tiles_n * plan.columns
    # These are the totals, one scaled tile, the pieces' maxima, and a row's maximum, its scale and the inverse.
    float32_values = totals + TILE_K + plan.tiles_k // plan.scan_tiles + 3
    # These are the left block, one piece's magnitudes, the columns' scales, one tile of output and the rounded scale.
    own_values = (plan.tiles_k + plan.scan_tiles) * TILE_K + 2 * plan.columns + 1
    return fp8_values + 4 * float32_values + element_bytes * own_values


def require_fit(plan: Plan, element_bytes: int, target: str) -> None:
    needed, usable = partition_bytes(plan, element_bytes), PARTITION_BYTES[target]
    if needed > usable:
        sizes = f"{needed / 1024:.0f} KiB of each SBUF partition, and {target} offers about {usable // 1024}"
        raise Unsupported(f"these tiles need {sizes}; use fewer tiles, or a 16-bit type")
