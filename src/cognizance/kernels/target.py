"""The instructions that Numba compiles for, which its settings can make fewer than the host's."""

from functools import cache

from llvmlite import binding
from numba.core.registry import cpu_target

_WIDE_SUM = """
define <16 x i32> @sum(<16 x i32> %a, <16 x i32> %b) {
  %sum = add <16 x i32> %a, %b
  ret <16 x i32> %sum
}
"""


@cache
def instruction_sets() -> frozenset[str]:
    """Which of "avx2" and "avx512vnni" a kernel may use. LLVM aborts the process on any other."""
    # These three are also the key of Numba's cache, so cached code agrees with this answer.
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    # A processor's name implies features, and turning one feature off turns others off. Only
    # LLVM knows the outcome, so see which registers it picks for a sum of integers.
    machine = binding.Target.from_triple(triple).create_target_machine(processor, features)
    assembly = machine.emit_assembly(binding.parse_assembly(_WIDE_SUM))
    sums = "".join(line for line in assembly.splitlines() if "vpaddd" in line)
    enabled = {feature[1:]: feature.startswith("+") for feature in features.split(",")}
    if "zmm" in sums and enabled.get("avx512vnni"):
        return frozenset({"avx2", "avx512vnni"})
    return frozenset({"avx2"} if "zmm" in sums or "ymm" in sums else ())
