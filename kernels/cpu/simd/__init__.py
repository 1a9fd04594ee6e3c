"""Vector instructions as LLVM IR, and what each CPU offers."""
