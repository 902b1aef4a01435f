"""`run`: what starts a pass, who may make one, and what is served over HTTP.

service      puts the threads together
loop         the one thread that loads, surveys and syncs
fetcher      follows the source
revisions    which revision is enforced
leadership   the Lease, and wake-ups between replicas
"""
