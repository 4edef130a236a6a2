"""Ready text and image models from Hugging Face, compiled by the general route."""
