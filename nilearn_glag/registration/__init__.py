"""Rigid registration of mean images, and the diagnosis of misregistration."""
