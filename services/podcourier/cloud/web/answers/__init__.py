"""What the API answers: for each endpoint, a question and a function that reads the store for it."""
