"""Google Colab on loopback, written from what Google's own clients send and expect."""

from .colab import Colab

__all__ = ["Colab"]
