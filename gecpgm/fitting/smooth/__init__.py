"""The smooth model, which `AutoGECClassifier`, `InteractionSearch` and ``basis="smooth"`` share.

    score = log prior + sum over GECs of trust * evidence + sum over blocks of terms . weights

Each block's weights have a normal prior, whose variance the marginal likelihood learns. Read
`nested` first, then `posterior`. docs/maths.md gives the method.
"""
