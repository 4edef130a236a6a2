"""Ready text models from Hugging Face, compiled by the general route."""
