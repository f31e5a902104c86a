"""The post step of hyper-connections."""
