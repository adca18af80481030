"""The additive model: basis functions, their products, and weights. Nothing here fits one."""
