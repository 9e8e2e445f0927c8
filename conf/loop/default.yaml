_target_: plainloop.loop.fit
