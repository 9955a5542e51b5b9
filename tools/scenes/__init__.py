"""Scene synthesis for render_scenes.py. Of array_asr it uses only audio input and the simulator."""
