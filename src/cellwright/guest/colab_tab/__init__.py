"""What runs in the kernel of a person's Colab tab."""
