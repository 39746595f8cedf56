"""OCR, reading order and word splitting: conversion of pixels and words to an ordered `Page`."""
