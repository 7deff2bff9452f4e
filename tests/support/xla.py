"""Most tests compile a function to call it once, so XLA spends as little as it can on the machine code."""

EIGHT_DEVICES = "--xla_force_host_platform_device_count=8"
OLDER_EMITTERS = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"  # thrice as quick
# The passes over the graph, such as those that place collectives, still run.
QUICK_COMPILING = f"{OLDER_EMITTERS} --xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
# The `compiler_options` that give the machine code that users get.
OPTIMISED = {
    "xla_backend_optimization_level": 3,
    "xla_llvm_disable_expensive_passes": False,
    "xla_cpu_use_fusion_emitters": True,
}
