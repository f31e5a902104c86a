"""AWS's stated peaks for dense arithmetic."""

from flopline.devices.datasheet import sheet

# Every figure is for one physical core: the rates are its tensor engine's, and the bandwidth is its DMA engines'. They
# come from nki/guides/architecture/ and nki/deep-dives/nki-dma-bandwidth-guide.rst of
# github.com/aws-neuron/aws-neuron-sdk (release 2.32). Trainium3 reaches twice this FP8 rate only with its MX
# instruction.
NEURON = {
    "inf2": sheet(23, 92, 92, 92, 0.272),
    "trn1": sheet(23, 92, 92, 92, 0.272),
    "trn1n": sheet(23, 92, 92, 92, 0.272),
    "trn2": sheet(20, 79, 79, 158, 0.368),
    "trn3": sheet(20, 79, 79, 158, 0.528),
}
