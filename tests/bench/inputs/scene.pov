// Reflection, refraction, soft shadows, procedural textures and constructive geometry.
#version 3.7;
global_settings { assumed_gamma 1 max_trace_level 8 }
camera { location <0, 4, -9> look_at <0, 0.8, 0> right x * 4 / 3 angle 55 }
light_source { <-6, 9, -6> rgb 0.9 area_light x, z, 3, 3 }
light_source { <7, 5, -3> rgb <0.3, 0.3, 0.4> }
sky_sphere { pigment { bozo turbulence 0.6 scale 0.3 color_map { [0 rgb <0.2, 0.4, 0.9>] [1 rgb 1] } } }
plane { y, 0 pigment { checker rgb 0.9, rgb 0.2 } finish { reflection 0.15 } }

sphere {
    <0, 1.5, 0>, 1.5
    pigment { rgbf <0.9, 1, 0.95, 0.9> }
    finish { specular 0.8 reflection 0.1 }
    interior { ior 1.5 }
}

#for (Index, 0, 11)
    object {
        #switch (mod(Index, 3))
            #case (0)
                torus { 0.5, 0.18 rotate x * 60 }
            #break
            #case (1)
                difference { box { -0.5, 0.5 } sphere { 0, 0.63 } }
            #break
            #else
                superellipsoid { <0.4, 0.4> scale 0.5 }
        #end
        pigment { marble turbulence 0.8 color_map { [0 rgb <Index / 11, 0.3, 0.2>] [1 rgb 0.9] } }
        normal { bumps 0.2 scale 0.1 }
        finish { phong 0.7 reflection 0.2 }
        translate <3.4, 0.65, 0>
        rotate y * 30 * Index
    }
#end
