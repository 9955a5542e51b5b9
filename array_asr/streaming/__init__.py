"""Segmentation of continuous audio in constant memory."""
