// Paints a Picture (picture.py). numpy_painter.py does the same on whole arrays.

{$ include 'pygfx.std.wgsl' $}

struct VertexInput {
    @builtin(vertex_index) index: u32,
};

@vertex
fn vs_main(in: VertexInput) -> Varyings {
    let corner = vec2<f32>(f32(in.index & 1u), f32(in.index >> 1u)) * 2.0 - 1.0;
    var varyings: Varyings;
    varyings.position = vec4<f32>(corner, 0.5, 1.0);
    return varyings;
}

// Values stay integers until they are known to be finite: WGSL promises nothing about NaN.
fn peak_key(x: vec2<i32>, y: vec2<i32>) -> u32 {
    var peak = 0u;
    for (var j = y[0]; j < y[1]; j++) {
        for (var i = x[0]; i < x[1]; i++) {
            let plane = s_places[j / u_material.rows * u_material.across + i / u_material.columns];
            if (plane >= 0) {
                let row = plane * u_material.rows + j % u_material.rows;
                let bits = s_values[row * u_material.columns + i % u_material.columns];
                peak = max(peak, (bits << 1u) | (bits >> 31u));
            }
        }
    }
    return peak;
}

// By way of the bits, since a GPU may take a denormal for zero. A finite value stays finite.
fn shifted(magnitude: u32) -> u32 {
    if (u_material.shift == 0 || magnitude == 0u) { return magnitude; }
    var bits = magnitude;
    var shift = u_material.shift;
    if (bits < 0x800000u) {
        bits = bitcast<u32>(f32(bits));
        shift -= 149;
    }
    let exponent = i32(bits >> 23u) + shift;
    if (exponent <= 0) { return 0u; }
    if (exponent >= 255) { return 0x7f7fffffu; }
    return (u32(exponent) << 23u) | (bits & 0x7fffffu);
}

fn entry_of_key(key: u32) -> i32 {
    let magnitude = key >> 1u;
    if (magnitude > 0x7f800000u) { return {{ NAN }}; }
    if (magnitude == 0x7f800000u) { return {{ INF }}; }
    let decibels = u_material.decibels != 0;
    var value = bitcast<f32>(shifted(magnitude) | select(key << 31u, 0u, decibels));
    if (value > u_material.clip_high) { return {{ OVER }}; }
    if (value < u_material.clip_low) { return {{ UNDER }}; }
    if (decibels) { value = log2(value + {{ DECIBEL_FLOOR }}) * 6.020599913; }

    let diverging = u_material.diverging != 0;
    var level = clamp((value - u_material.origin) * u_material.slope, select(0.0, -1.0, diverging), 1.0);
    if (u_material.logarithmic != 0) {
        level = sign(level) * log(1.0 + abs(level) * {{ LOG_RANGE }}) / log(1.0 + {{ LOG_RANGE }});
    }
    if (u_material.gamma != 1.0 && level != 0.0) {
        level = sign(level) * pow(abs(level), u_material.gamma);
    }
    if (diverging) { level = 0.5 + 0.5 * level; }
    return min(i32(level * f32({{ SHADES }} - 1) + 0.5), {{ SHADES }} - 1);
}

fn entry_of_pixel(pixel: vec2<i32>) -> i32 {
    let at_x = 3 * pixel.x;
    let at_y = 3 * (u_material.width + pixel.y);
    if (s_blocks[at_x] < 0 || s_blocks[at_y] < 0) { return {{ BACKGROUND }}; }
    let plane = s_places[s_blocks[at_y] * u_material.across + s_blocks[at_x]];
    if (plane == {{ BARE }}) { return {{ BACKGROUND }}; }
    let x = vec2<i32>(s_blocks[at_x + 1], s_blocks[at_x + 2]);
    let y = vec2<i32>(s_blocks[at_y + 1], s_blocks[at_y + 2]);
    if (x[0] == x[1] || y[0] == y[1] || plane < 0) { return {{ NOT_KEPT }}; }
    return entry_of_key(peak_key(x, y));
}

@fragment
fn fs_main(varyings: Varyings) -> FragmentOutput {
    let colour = unpack4x8unorm(s_table[entry_of_pixel(vec2<i32>(varyings.position.xy))]);
    var out: FragmentOutput;
    out.color = vec4<f32>(srgb2physical(colour.rgb), 1.0);
    return out;
}
