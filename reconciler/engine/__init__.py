"""One pass: the only place that knows the order of the stages. It knows no kind by name.

project             source → load
desire              resolve → render
survey              observe, around desire, up to the point where a plan and a sync part ways
planning, syncing   the two ways on from a survey
passes              each command's pass, from the Lease to the outcome
"""
