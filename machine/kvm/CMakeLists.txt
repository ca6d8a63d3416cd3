target_sources(machine PRIVATE
)
