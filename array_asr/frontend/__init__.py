"""Signal analysis: spectra, channel faults, voice activity, MFCC and PLP."""
