# The GEMMs of a model, which needs the `models` extra. config is a config.json, a folder or a Hugging Face name.
model:
  config: openai-community/gpt2
  batch: 1
  phase: prefill
