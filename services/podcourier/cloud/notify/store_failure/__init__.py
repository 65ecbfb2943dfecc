"""Tells that the store fails without using the store, and makes an incident of it afterwards."""
