_target_: plainloop.data.builtin.digits
