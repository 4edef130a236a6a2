"""Small models, servers and faulty links that tests share."""
