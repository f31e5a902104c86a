"""AWS's stated peaks for dense arithmetic."""

from flopline.devices.datasheet import sheet

# The rates are for the tensor engine of one physical core, and the bandwidth is the whole chip's. They come from
# nki/guides/architecture/ and about-neuron/arch/neuron-hardware/ of github.com/aws-neuron/aws-neuron-sdk (release
# 2.32). Trainium3 reaches twice this FP8 rate only with its MX instruction.
NEURON = {
    "inf2": sheet(23, 92, 92, 92, 0.82),
    "trn1": sheet(23, 92, 92, 92, 0.82),
    "trn1n": sheet(23, 92, 92, 92, 0.82),
    "trn2": sheet(20, 79, 79, 158, 2.9),
    "trn3": sheet(20, 79, 79, 158, 4.9),
}
