raise ImportError("WRONG PACKAGE. Please install the package from Neuron Repository")
